package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/niclend/niclend/adapters/internal/reconcile"
	"github.com/niclend/niclend/netnsmove"
)

// reconcile does what missed events and failed calls left undone, until ctx ends.
func (d *Driver) reconcile(ctx context.Context) {
	// Claims are followed apart, since sandboxes must not wait for the API server or for IPAM.
	due := make(chan struct{}, 1)
	var following sync.WaitGroup
	defer following.Wait()
	defer close(due)
	following.Go(func() {
		report := d.reporter(ctx)
		for range due {
			records, _, _ := d.store.list() // sweep reports what is missing
			report(errors.Join(forEach(ctx, records, d.followClaim), d.releaseStale(ctx)))
		}
	})
	report := d.reporter(ctx)
	reconcile.Loop{
		Lender: d.lender.Load(), Nudge: d.nudge, Logger: d.log,
		Alive:    d.alive,
		Repaired: func(netnsmove.Loan) { d.metrics.Repaired(1) },
		AfterRound: func(loansErr error) {
			d.metrics.Failed("reconcile", loansErr)
			report(d.sweep(ctx))
			reconcile.Nudge(due)
		},
	}.Run(ctx)
}

// reporter returns a function that counts each round's error, and logs it if it is new.
func (d *Driver) reporter(ctx context.Context) func(error) {
	var reported string
	return func(err error) {
		if d.metrics.Failed("reconcile", err); err == nil {
			reported = ""
		} else if err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			d.log.Warn("cannot reconcile a claim; will keep trying", "error", err)
		}
	}
}

func forEach(ctx context.Context, records []*record, step func(context.Context, *record) error) error {
	var errs []error
	for _, r := range records {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		if err := step(ctx, r); err != nil {
			errs = append(errs, fmt.Errorf("claim %s: %w", r, err))
		}
		cancel()
	}
	return errors.Join(errs...)
}

// alive is false for a reservation of ours that no claim accounts for. A NIC in
// a pod stays there until its namespace is gone.
func (d *Driver) alive(loan netnsmove.Loan) bool {
	if loan.Labels.Manager != d.opts.DriverName || loan.Phase != netnsmove.PhaseReserved || !validUID(loan.Owner.ID) {
		return true
	}
	r, err := d.store.get(loan.Owner.ID)
	return r != nil || err != nil
}

// sweep brings every claim in line with its sandbox.
func (d *Driver) sweep(ctx context.Context) error {
	d.sandboxes.removeIf(func(live *liveSandbox) bool { return live.gone() })
	records, damage, unread := d.store.list()
	d.pins.followAll(records)
	loans, err := d.lender.Load().Loans(ctx)
	if err == nil {
		err = forEach(ctx, records, func(ctx context.Context, r *record) error {
			d.statuses.Add(r.UID)
			return d.followSandbox(ctx, r, loans)
		})
	}
	return errors.Join(damage, unread, err)
}

// followSandbox detaches a claim whose sandbox is gone, and attaches one whose
// pod is running without it.
func (d *Driver) followSandbox(ctx context.Context, r *record, loans []netnsmove.Loan) error {
	var err error
	switch {
	case r.Sandbox.ID == "":
	case r.Sandbox.gone():
		if err = d.detachFrom(ctx, r.UID, r.Sandbox.ID); err == nil {
			r.Sandbox = sandbox{}
		}
	case d.gates.IsOpen(r.UID) && lacksLoan(r, loans):
		// Somebody has ended a loan. With the gate closed, the attach below renews it.
		err = d.store.update(ctx, r.UID, func(r *record) error {
			loans, err := d.lender.Load().Loans(ctx)
			if err == nil && lacksLoan(r, loans) {
				err = d.gates.Close(r.UID)
			}
			return err
		})
	}
	running := d.sandboxes.of(r.Pod.UID)
	// Of two sandboxes of one pod, the one that has the NICs keeps them.
	if i := slices.IndexFunc(running, func(live *liveSandbox) bool { return live.ID == r.Sandbox.ID }); i >= 0 {
		running = running[i : i+1]
	} else if r.Sandbox.ID != "" && d.nri.Ready() != nil {
		return err // the list may be out of date
	}
	if r.Prepared && len(running) > 0 && !d.attached(r, running[0].ID) {
		d.startAttach(running[0])
	}
	return err
}

// lacksLoan reports whether a NIC of the claim is no longer lent to its sandbox.
func lacksLoan(r *record, loans []netnsmove.Loan) bool {
	return slices.ContainsFunc(r.NICs, func(n claimedNIC) bool { return indexOfLoan(loans, r, n) < 0 })
}
