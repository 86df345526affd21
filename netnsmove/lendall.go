package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// LendAll is Lend for several NICs, all or none. They arrive in the given order,
// but the rest of each loan overlaps the next: eight NICs that wait for carrier
// wait once.
//
// The error is a *RequestError for the request that failed first. The loans that
// the call made are then returned; those that it only repeated stay. A crash can
// leave some standing, and the same call then makes the rest. Calls that share an
// owner must not overlap, or one may return what the other has repeated.
func (l *Lender) LendAll(ctx context.Context, requests []Request) ([]Loan, error) {
	if err := checkAll(requests); err != nil {
		return nil, err
	}
	jobs, abort := context.WithCancel(ctx)
	defer abort()
	var (
		results = make([]result, len(requests))
		failed  = -1
		failing sync.Once
		all     sync.WaitGroup
	)
	for i, t := range newTurns(requests, func(i int) {
		failing.Do(func() { failed = i })
		abort()
	}) {
		t.await(moving)
		all.Go(func() { results[i] = l.lendInTurn(jobs, requests[i], t) })
	}
	if all.Wait(); failed >= 0 {
		return nil, &RequestError{Index: failed, Err: withUndoError(results[failed].err, l.undo(context.WithoutCancel(ctx), results))}
	}
	loans := make([]Loan, len(results))
	for i, r := range results {
		loans[i] = r.loan
	}
	return loans, nil
}

// result is how one of LendAll's requests ended.
type result struct {
	loan         Loan
	made         bool // by this call
	err, undoErr error
}

func (l *Lender) lendInTurn(ctx context.Context, req Request, t *turn) (out result) {
	out.loan, out.err = l.run(req, "lend", true, func(j *job) (*record, error) {
		j.turn = t
		r, err := j.lend(ctx)
		out.made, out.undoErr = err == nil && !j.repeated, j.undoErr
		return r, err
	})
	t.pass(arrived, out.err)
	t.pass(recorded, nil)
	return out
}

// undo returns the loans that were made, side by side as each may wait for
// carrier. It also reports what the failed ones could not undo.
func (l *Lender) undo(ctx context.Context, results []result) error {
	errs := make([]error, len(results))
	var all sync.WaitGroup
	for i, r := range results {
		if errs[i] = r.undoErr; r.made {
			all.Go(func() { errs[i] = l.Return(ctx, r.loan.Owner) })
		}
	}
	all.Wait()
	return errors.Join(errs...)
}

// checkAll finds the bad requests that can be found before a NIC has moved.
func checkAll(requests []Request) error {
	owners := map[Owner]bool{}
	for i, req := range requests {
		_, err := req.parse()
		if owners[req.Owner] {
			err = errors.Join(err, &FieldError{Field: "owner", Value: req.Owner.String(), Reason: "is in two requests; use another slot"})
		}
		if owners[req.Owner] = true; err != nil {
			return &RequestError{Index: i, Err: fmt.Errorf("lend %s: %w", req.Device, err)}
		}
	}
	return nil
}
