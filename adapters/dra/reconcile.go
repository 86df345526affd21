package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/niclend/niclend/adapters/internal/reconcile"
	"github.com/niclend/niclend/netnsmove"
)

// reconcile does what missed events and failed calls left undone, until ctx ends.
func (d *Driver) reconcile(ctx context.Context) {
	var reported string
	reconcile.Loop{
		Lender: d.lender.Load(), Nudge: d.nudge, Logger: d.log,
		Alive:    d.alive,
		Repaired: func(netnsmove.Loan) { d.metrics.Repaired(1) },
		AfterRound: func(loansErr error) {
			err := d.sweep(ctx)
			d.metrics.Failed("reconcile", errors.Join(loansErr, err))
			if err == nil {
				reported = ""
			} else if err.Error() != reported && ctx.Err() == nil {
				reported = err.Error()
				d.log.Warn("cannot reconcile a claim; will keep trying", "error", err)
			}
		},
	}.Run(ctx)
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

// sweep brings every claim in line with its sandbox and with the API server.
func (d *Driver) sweep(ctx context.Context) error {
	d.sandboxes.removeIf(func(live *liveSandbox) bool { return live.gone() })
	records, err := d.store.list()
	d.pins.followAll(records)
	errs := []error{err}
	each := func(step func(context.Context, *record) error) {
		for _, r := range records {
			ctx, cancel := context.WithTimeout(ctx, apiTimeout)
			if err := step(ctx, r); err != nil {
				errs = append(errs, fmt.Errorf("claim %s: %w", r, err))
			}
			cancel()
		}
	}
	loans, err := d.lender.Load().Loans(ctx)
	if err != nil {
		return errors.Join(append(errs, err)...)
	}
	each(func(ctx context.Context, r *record) error { return d.followSandbox(ctx, r, loans) })
	// Apart from the above, which must not wait for the API server.
	each(d.followClaim)
	return errors.Join(errs...)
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
	} else if r.Sandbox.ID != "" {
		return err
	}
	if r.Prepared && len(running) > 0 && !d.attached(r, running[0].ID) {
		d.startAttach(running[0])
	}
	return err
}

// lacksLoan reports whether a NIC of the claim is back on the host.
func lacksLoan(r *record, loans []netnsmove.Loan) bool {
	return slices.ContainsFunc(r.NICs, func(n claimedNIC) bool {
		return slices.ContainsFunc(loans, func(l netnsmove.Loan) bool {
			return l.Phase == netnsmove.PhaseReserved && l.Owner == netnsmove.Owner{ID: r.UID, Slot: n.Name}
		})
	})
}

// followClaim releases a claim that was deleted or went to another node with no
// Unprepare, and hands a shared one to its next pod, for which kubelet calls no Prepare.
func (d *Driver) followClaim(ctx context.Context, r *record) error {
	if r.Sandbox.ID != "" {
		return nil
	}
	claim, err := d.fetch(ctx, r)
	if err != nil || claim != nil && (len(consumers(claim)) == 0 || d.stillHolds(r, claim)) {
		return err
	}
	if offers, _ := d.catalog.read(); claim != nil && len(offers) == 0 {
		return nil // the NICs are not listed yet
	}
	return d.store.update(ctx, r.UID, func(r *record) error {
		if r.Sandbox.ID != "" {
			return nil
		}
		// Read again: a Prepare may have come between the first reading and the lock.
		claim, err := d.fetch(ctx, r)
		switch {
		case err != nil:
			return err
		case claim == nil:
			return d.release(ctx, r.UID, r)
		case len(consumers(claim)) == 0 || d.stillHolds(r, claim):
			return nil
		case !slices.ContainsFunc(d.results(claim), func(result resourceapi.DeviceRequestAllocationResult) bool {
			return result.Pool == d.opts.NodeName
		}):
			return d.release(ctx, r.UID, r)
		}
		if _, err = d.bringUpToDate(ctx, r, claim); err != nil {
			d.events.Warn(consumers(claim)[0], "NICClaimRefused", err.Error())
			// Kubelet will not ask again, so the next round needs a record to start from.
			return errors.Join(err, d.store.put(r))
		}
		reconcile.Nudge(d.nudge) // the next pod's sandbox may be waiting
		return nil
	})
}

// fetch returns nil if the claim no longer exists.
func (d *Driver) fetch(ctx context.Context, r *record) (*resourceapi.ResourceClaim, error) {
	claim, err := d.opts.Client.ResourceV1().ResourceClaims(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && string(claim.UID) != r.UID:
		return nil, nil
	case err != nil:
		return nil, err
	}
	return claim, nil
}
