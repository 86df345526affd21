package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// LendAll is Lend for several NICs, all or none. They arrive in the given order,
// but the rest of each loan overlaps the next: eight NICs that wait for carrier
// wait once.
//
// The error is a *RequestError for the first request that failed. The loans that
// the call made are then returned; those that it only repeated stay. A crash can
// leave some of the loans standing, and the same call then makes the rest.
func (l *Lender) LendAll(ctx context.Context, requests []Request) ([]Loan, error) {
	if err := checkAll(requests); err != nil {
		return nil, err
	}
	jobs, abort := context.WithCancel(ctx)
	defer abort()
	var (
		loans = make([]Loan, len(requests))
		made  = make([]bool, len(requests))
		errs  = make([]error, len(requests))
		all   sync.WaitGroup
	)
	for i, t := range newTurns(len(requests), abort) {
		t.await(moving)
		all.Go(func() {
			loans[i], errs[i] = l.run(requests[i], "lend", true, func(j *job) (*record, error) {
				j.turn = t
				r, err := j.lend(jobs)
				made[i] = err == nil && !j.repeated
				return r, err
			})
			t.pass(errs[i])
		})
	}
	all.Wait()
	failed := slices.IndexFunc(errs, func(err error) bool { return err != nil && (ctx.Err() != nil || !errors.Is(err, context.Canceled)) })
	if failed < 0 {
		return loans, nil
	}
	err := errs[failed]
	for i, req := range slices.Backward(requests) {
		if made[i] {
			err = withUndoError(err, l.Return(context.WithoutCancel(ctx), req.Owner))
		}
	}
	return nil, &RequestError{Index: failed, Err: err}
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
