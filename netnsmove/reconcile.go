package netnsmove

import (
	"context"
	"errors"
)

// Reconcile finishes interrupted work and returns abandoned NICs: those whose
// namespace path is gone, and those that have come home by themselves.
//
// It also ends each loan and reservation for which alive says false. alive may
// be nil; it is called with the NIC locked, and must not call the Lender. It
// sees other programs' loans too: tell them by Labels.Manager.
//
// Reconcile gives the loans it ended, as they were, with what their return had to
// leave out as Warnings. It carries on past errors and joins them.
func (l *Lender) Reconcile(ctx context.Context, alive func(Loan) bool) ([]Loan, error) {
	ids, err := l.store.Keys()
	if len(ids) == 0 {
		return nil, err
	}
	c, err := l.begin()
	if err != nil {
		return nil, err
	}
	defer c.end()
	var ended []Loan
	var errs []error
	for _, id := range ids {
		if id == probeKey {
			continue
		}
		if err := ctx.Err(); err != nil {
			return ended, errors.Join(append(errs, err)...)
		}
		loans, err := c.settle(ctx, id, alive)
		ended, errs = append(ended, loans...), append(errs, err)
	}
	return ended, errors.Join(errs...)
}

// settle ends one NIC's loan if it is over or not alive, and then likewise the
// reservation under it.
func (c *call) settle(ctx context.Context, id string, alive func(Loan) bool) (ended []Loan, _ error) {
	err := c.withRecord(ctx, id, func(r *record) error {
		for r != nil {
			over, err := c.isOver(ctx, r)
			if err != nil || !over && (alive == nil || alive(r.Loan)) {
				return err
			}
			was := r.Loan
			if err := c.giveBack(ctx, r); err != nil {
				return err
			}
			c.log.Debug("ended a loan", "nic", was.ID, "owner", was.Owner.String(), "phase", was.Phase)
			was.Warnings = r.notes
			ended = append(ended, was)
			if r, err = c.read(id); err != nil {
				return err
			}
		}
		return nil
	})
	return ended, err
}
