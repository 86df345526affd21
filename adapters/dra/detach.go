package dra

import (
	"context"
	"errors"
	"time"

	"github.com/niclend/niclend/netnsmove"
)

// detach closes a claim's gate and brings its NICs home, where they stay
// reserved. The caller holds the claim's lock.
func (d *Driver) detach(ctx context.Context, r *record, state condition) error {
	if err := d.gates.Close(r.UID); err != nil {
		return err
	}
	if r.Sandbox.ID != "" {
		var owners []netnsmove.Owner
		for _, n := range r.NICs {
			owners = append(owners, netnsmove.Owner{ID: r.Sandbox.ID, Slot: n.Name})
		}
		start := time.Now()
		err := d.giveBack(ctx, owners)
		d.metrics.Observe("detach", start, err)
		if err != nil {
			return err
		}
		d.log.Info("detached", "pod", r.Pod.String(), "sandbox", r.Sandbox.ID, "claim", r.Name, "took", time.Since(start))
	}
	r.Sandbox, r.Filled = sandbox{}, false
	for i := range r.NICs {
		r.NICs[i].Interface = netnsmove.Interface{}
	}
	defer d.pins.follow(r.UID)
	return d.report(r, state)
}

// detachFrom detaches a claim if it is in the given sandbox.
func (d *Driver) detachFrom(ctx context.Context, uid, sandboxID string) error {
	defer d.pins.follow(uid) // also if another instance did the work
	return d.store.update(ctx, uid, func(r *record) error {
		if r.Sandbox.ID != sandboxID {
			return nil
		}
		return d.detach(ctx, r, returned())
	})
}

// returnStrays returns a sandbox's NICs whose claim's record is missing or unusable.
func (d *Driver) returnStrays(ctx context.Context, sandboxID string) error {
	loans, err := d.lender.Load().Loans(ctx)
	var owners []netnsmove.Owner
	for _, loan := range loans {
		uid := loan.Reservation.ID
		if loan.Labels.Manager != d.opts.DriverName || loan.Owner.ID != sandboxID || !validUID(uid) {
			continue
		}
		switch r, failure := d.store.get(uid); {
		case failure != nil && !isUnusable(failure):
			err = errors.Join(err, failure)
		case r == nil:
			owners, err = append(owners, loan.Owner), errors.Join(err, d.gates.Close(uid))
		}
	}
	return errors.Join(err, d.giveBack(ctx, owners))
}

// giveBack returns loans and releases their addresses. What cannot be finished now is
// left to reconciling, and must not hold up a teardown.
func (d *Driver) giveBack(ctx context.Context, owners []netnsmove.Owner) error {
	lender := d.lender.Load()
	unreleased, err := d.leases.releaseAround(ctx, lender, owners, func() error {
		_, err := lender.ReturnAll(ctx, owners)
		if errors.Is(err, netnsmove.ErrUnfinished) {
			d.log.Warn("a return is unfinished", "error", err)
			return nil
		}
		return err
	})
	if err == nil && unreleased != nil {
		d.log.Warn("cannot release addresses; will try again", "error", unreleased)
	}
	return err
}
