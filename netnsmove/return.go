package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/niclend/niclend/ipstate"
)

// Report says what a return did with one loan or reservation.
type Report struct {
	// Loan is the loan as it was before the return.
	Loan Loan `json:"loan"`
	// Report lists what was restored, what was skipped for good, what was delegated to
	// its owner, and what is left in the record for a later return. Beside a link's own,
	// the kinds of item are "vf", "rdma", "manager" and "record".
	ipstate.Report
	// Err is what Return would have given for this loan alone.
	Err error `json:"-"`
}

// Return ends the owner's loan or reservation and restores the host. It finds
// the NIC wherever it is, and does not need the pod's namespace. It can be
// repeated, and does nothing for an owner who holds nothing. A NIC that no
// longer exists counts as returned.
//
// It waits for at most Options.ReturnWait, with Options.OwnerWait on top for a managed
// NIC without carrier, or until ctx ends; a step that has begun is completed. An error that matches ErrUnfinished need not hold up a
// teardown: the record keeps what is left. Any other error is worth a retry.
func (l *Lender) Return(ctx context.Context, owner Owner) error {
	_, err := l.ReturnAll(ctx, []Owner{owner})
	return err
}

// ReturnAll is Return for several owners, and reports on each loan or reservation
// that they held. The NICs wait side by side, and one that fails stops no other.
//
// The error joins those of the reports. It matches ErrUnfinished only if nothing
// else went wrong.
func (l *Lender) ReturnAll(ctx context.Context, owners []Owner) ([]Report, error) {
	if len(owners) == 0 {
		return nil, nil
	}
	named := map[Owner]bool{}
	for _, owner := range owners {
		if err := owner.validate(); err != nil {
			return nil, err
		}
		named[owner] = true
	}
	isNamed := func(r *record) bool { return named[r.Owner] || named[r.Reservation] }
	records, listErr := peekAll(l.store)
	records = slices.DeleteFunc(records, func(r *record) bool { return !isNamed(r) })
	if holdEach(records, owners) {
		listErr = nil // whatever could not be read is somebody else's
	}
	if len(records) == 0 {
		return nil, listErr
	}
	reports := make([]Report, len(records))
	errs := l.sideBySide(l.host.Netns, len(records), func(t *transaction, i int) error {
		r, err := acquireRecord(ctx, t, records[i].ID)
		if r == nil || !isNamed(r) {
			return err // without one, somebody else has returned it meanwhile
		}
		was := r.Loan
		if named[r.Reservation] {
			r.Reservation = Owner{}
		}
		reports[i] = giveBack(ctx, t, r)
		reports[i].Loan = was
		return reports[i].Err
	})
	for i, err := range errs {
		if reports[i].Loan.ID == "" {
			reports[i] = Report{Loan: records[i].Loan, Err: err}
		}
	}
	return reports, joinReturns(append(errs, listErr))
}

// holdEach reports whether each of the owners has one of the records.
func holdEach(records []*record, owners []Owner) bool {
	holders := map[Owner]bool{}
	for _, r := range records {
		holders[r.Owner], holders[r.Reservation] = true, true
	}
	return !slices.ContainsFunc(owners, func(owner Owner) bool { return !holders[owner] })
}

// joinReturns keeps a return that is only unfinished from hiding one that failed.
func joinReturns(errs []error) error {
	failed := func(err error) bool { return err != nil && !errors.Is(err, ErrUnfinished) }
	if !slices.ContainsFunc(errs, failed) {
		return errors.Join(errs...)
	}
	for i, err := range errs {
		if errors.Is(err, ErrUnfinished) {
			errs[i] = errors.New(err.Error())
		}
	}
	return errors.Join(errs...)
}

// giveBack ends a loan whose lock is held. What it cannot finish goes into the record.
func giveBack(ctx context.Context, t *transaction, r *record) Report {
	report := Report{Loan: r.Loan, Err: checkHost(t.host, r)}
	if report.Err != nil {
		return report
	}
	v := verbReturn
	if r.hasReservation() {
		v = verbKeepReserved
	}
	b := &returning{tx: t, record: r}
	_, err := t.run(ctx, v, b)
	switch {
	case err == nil:
	case b.restored: // the NIC is home, and a teardown cannot mend the disk
		b.report.Left = []ipstate.Item{{Kind: "record", Key: r.ID, Cause: err.Error()}}
		err = fmt.Errorf("%w: the NIC is restored, but its record stays: %w", ErrUnfinished, err)
	default:
		b.noteUnfinished(err)
		err = errors.Join(err, t.save(r))
	}
	for _, item := range b.report.Skipped {
		t.lender.log.Warn("not restored: "+item.String(), "nic", r.ID)
	}
	if n := len(b.report.Delegated); n > 0 {
		t.lender.log.Info("delegated: "+b.report.Delegated[0].String(), "nic", r.ID, "others", n-1)
	}
	if err != nil {
		report.Err = fmt.Errorf("return %s: %w", r.ID, err)
	}
	report.Report = b.report
	return report
}
