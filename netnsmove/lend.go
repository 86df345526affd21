package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Lend moves a NIC into a namespace and sets it up there. It does all of that or
// nothing: after an error, also when ctx ends, the host is put back, and if even
// that cannot be finished the error says so and the record stays.
//
// An earlier loan of the NIC that was interrupted, or whose namespace is gone, is
// returned first. Right after a return, Lend may wait for other programs to put back
// their part of the NIC; see Options.OwnerWait. Repeating a request gives the same loan.
func (l *Lender) Lend(ctx context.Context, req Request) (Loan, error) {
	return only(l.grant(ctx, verbLend, []Request{req}))
}

// LendAll is Lend for several NICs, all or none. They arrive in the given order,
// and wait for carrier together.
//
// The error is a *RequestError for the request that failed first. The NICs that this call has lent
// are then given back to the host. Loans that existed before the call stay. A crash can
// leave the first ones standing, and repeating the call then makes the remaining loans.
func (l *Lender) LendAll(ctx context.Context, requests []Request) ([]Loan, error) {
	if len(requests) == 0 {
		return []Loan{}, nil
	}
	loans, failed, err := l.grant(ctx, verbLend, requests)
	if err != nil {
		return nil, &RequestError{Index: failed, Err: err}
	}
	return loans, nil
}

// Reserve sets a NIC aside for req.Owner before its namespace exists, and checks
// req.Config against it. A Child is created now, down and on the host. req.Netns
// and req.Reservation are not used.
//
// Only a Lend that names req.Owner as its Reservation can take the NIC. When
// that loan is returned the reservation stands again, until its own owner is
// returned. Reserve can be repeated, also while the NIC is in a pod. The errors are those of Lend.
func (l *Lender) Reserve(ctx context.Context, req Request) (Loan, error) {
	req.Reservation = Owner{}
	return only(l.grant(ctx, verbReserve, []Request{req}))
}

// Plan returns the loan that Lend would make now, in PhaseLending, or the error
// that would stop it. It changes nothing. Where Lend would first repair the NIC,
// the error matches ErrUnfinished.
func (l *Lender) Plan(ctx context.Context, req Request) (Loan, error) {
	var loan Loan
	_, err := l.withClaims(verbLend, []Request{req}, func(t *transaction, claims []*claim) (int, error) {
		c := claims[0]
		_, obstacle, err := inspectAll(ctx, t, claims)
		switch {
		case err != nil:
			return 0, err
		case obstacle != "":
			return 0, fmt.Errorf("%w: the earlier loan of %s has to be repaired first", ErrUnfinished, obstacle)
		case c.repeated:
			loan = c.previous.Loan
			return 0, nil
		}
		r, err := newLending(t, c, nil).plan(ctx)
		if err == nil {
			r.enter(PhaseLending)
			loan, loan.Reservation = r.Loan, req.Reservation
		}
		return 0, err
	})
	return loan, err
}

func only(loans []Loan, _ int, err error) (Loan, error) {
	if err != nil {
		return Loan{}, err
	}
	return loans[0], nil
}

// grant lends or reserves NICs in one transaction.
func (l *Lender) grant(ctx context.Context, v verb, requests []Request) (loans []Loan, failed int, err error) {
	failed, err = l.withClaims(v, requests, func(t *transaction, claims []*claim) (int, error) {
		if failed, err := acquireWhole(ctx, t, claims); err != nil {
			return failed, err
		}
		var (
			lendings []*lending
			changes  []change
			before   *lending
		)
		for _, c := range claims {
			if !c.repeated {
				before = newLending(t, c, before)
				lendings, changes = append(lendings, before), append(changes, before)
			}
		}
		if failed, err := t.run(ctx, v, changes...); err != nil {
			return slices.Index(claims, lendings[failed].claim), withUndoError(err, undo(ctx, t, lendings))
		}
		for _, c := range claims {
			i := slices.IndexFunc(t.records, func(r *record) bool { return r.ID == c.id })
			loans = append(loans, t.records[i].Loan)
		}
		return 0, nil
	})
	return loans, failed, err
}

// withClaims checks the requests and opens their namespaces for do. It names the NIC in any error.
func (l *Lender) withClaims(v verb, requests []Request, do func(*transaction, []*claim) (int, error)) (failed int, err error) {
	claims, owners := make([]*claim, len(requests)), map[Owner]bool{}
	for i, req := range requests {
		settings, err := req.parse()
		if err == nil && owners[req.Owner] {
			err = &FieldError{Field: "owner", Value: req.Owner.String(), Reason: "is in two requests; use another slot"}
		}
		if err != nil {
			return i, err
		}
		claims[i], owners[req.Owner] = &claim{request: req, settings: settings}, true
	}
	t, err := l.begin(l.host.Netns)
	if err != nil {
		return 0, err
	}
	defer t.end()
	for i, c := range claims {
		if v == verbReserve {
			break
		}
		pod, err := openRequested(c.request.Netns, t.host)
		if err != nil {
			return i, err
		}
		defer pod.close()
		c.pod = pod
	}
	if failed, err = do(t, claims); err != nil {
		c := claims[failed]
		return failed, fmt.Errorf("%s %s: %w", v, cmp.Or(c.device.Name, c.id, c.request.Device.String()), err)
	}
	return 0, nil
}

// undo returns the NICs that a failed transaction has begun with, and whose locks it still holds.
func undo(ctx context.Context, t *transaction, lendings []*lending) error {
	return errors.Join(t.lender.sideBySide(t.host.handle.Path(), len(lendings), func(t *transaction, i int) error {
		l := lendings[i]
		if !l.begun {
			return nil
		}
		if l.claim.previous == nil {
			l.record.Reservation = Owner{}
		}
		return giveBack(context.WithoutCancel(ctx), t, l.record).Err
	})...)
}

// withUndoError adds undoErr as text, so that the result matches the cause alone.
func withUndoError(err, undoErr error) error {
	if undoErr == nil {
		return err
	}
	return fmt.Errorf("%w; and while undoing it: %s", err, undoErr.Error())
}
