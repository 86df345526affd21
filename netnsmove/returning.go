package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// returning is the change that ends a loan or a reservation. Every step can be
// repeated, so it starts from the top however far the loan or an earlier return came.
type returning struct {
	tx     *transaction
	record *record

	began     time.Time
	homeSince time.Time // when a link with software RDMA devices was first seen on the host
	resume    *resumePoint
	isRetry   bool         // an earlier return has stopped unfinished
	turn      *managerTurn // set once a network manager has been given its turn
	// report adds up all attempts, but only the last one counts for what is left.
	report   ipstate.Report
	thorough bool // this attempt searches every namespace
	final    bool // the last attempt has been made
	restored bool // nothing is left but to commit
}

// plan takes the resume point out of the record. If this return is killed, the next must
// not mistake what it had not got to for the administrator's changes.
func (b *returning) plan(context.Context) (*record, error) {
	b.isRetry = len(b.record.Unfinished) > 0
	b.began, b.resume = time.Now(), b.record.takeResumePoint()
	return b.record, nil
}

// apply makes one attempt, and does all that can be done now.
func (b *returning) apply(ctx context.Context) error {
	t, r := b.tx, b.record
	// The kernel takes up to a tenth of a second to send a NIC home.
	const usualTrip = 250 * time.Millisecond
	b.final = b.isOutOfTime(ctx)
	b.thorough = b.final || time.Since(b.began) > usualTrip
	b.report.Left, b.report.Waiting = nil, false

	ctx = context.WithoutCancel(ctx)
	at, err := locate(ctx, t.host, r, b.thorough)
	defer at.close()
	if err == nil {
		err = t.lockNode(ctx)
	}
	if err == nil {
		err = at.refresh()
	}
	if err == nil {
		err = completePartial(ctx, t, r)
	}
	if err != nil {
		return err
	}
	if at.pod != nil { // the rest of what the pod got leaves with the link
		err = removePodRules(t.lender.store, r, at.pod, r.PodRules, r.addressesInPod())
	}
	err = errors.Join(err, attachmentOf(r.Loan).detach(ctx, b, at))
	if at.pod != nil && r.PodVRF != "" {
		err = errors.Join(err, deleteVRF(at.pod, r.PodVRF))
	}
	return err
}

func (b *returning) isOutOfTime(ctx context.Context) bool {
	return time.Since(b.began) >= b.tx.lender.returnWait || ctx.Err() != nil
}

// await makes another attempt for as long as one may do better.
func (b *returning) await(ctx context.Context) (done bool, _ error) {
	switch {
	case b.turn != nil && !b.turn.over:
		// Real links take seconds to get carrier, and a manager's time starts only then.
		if b.turn.lacksCarrier && !b.isRetry && time.Since(b.turn.began) < b.tx.lender.ownerWait {
			b.began = time.Now()
		}
		if b.turn.poll(ctx, b.tx.host, b.record, b.isOutOfTime(ctx)); !b.turn.over {
			return false, nil
		}
	case len(b.report.Left) == 0:
		b.restored = true
		return true, nil
	case b.final || !b.report.Waiting:
		return false, fmt.Errorf("%w: %w", ErrUnfinished, b.report.Err())
	}
	return false, b.apply(ctx)
}

// noteUnfinished puts into the record why the return has stopped, and where.
func (b *returning) noteUnfinished(cause error) {
	r := b.record
	r.Unfinished, r.Resume = []string{cause.Error()}, b.resume
	if left, ok := errors.AsType[*ipstate.IncompleteError](cause); ok {
		r.Unfinished, r.RestoredIndex = left.Missing, b.resume.legacyIndex()
	}
}

func (b *returning) add(more ipstate.Report) {
	b.report.Restored = append(b.report.Restored, more.Restored...)
	b.report.Left = append(b.report.Left, more.Left...)
	b.report.Waiting = b.report.Waiting || more.Waiting
	earlier := b.report.Skipped
	for _, item := range more.Skipped {
		if !slices.Contains(earlier, item) {
			b.report.Skipped = append(b.report.Skipped, item)
		}
	}
}

func (b *returning) skip(kind, key, cause string) {
	b.add(ipstate.Report{Skipped: []ipstate.Item{{Kind: kind, Key: key, Cause: cause}}})
}

// waitFor notes an item that the kernel may yet bring about by itself.
func (b *returning) waitFor(kind, key, cause string) {
	b.add(ipstate.Report{Left: []ipstate.Item{{Kind: kind, Key: key, Cause: cause}}, Waiting: true})
}

// resetVF puts back the settings that the loan made through the PF. A VF that is gone needs none.
func (b *returning) resetVF(ctx context.Context) error {
	left, err := setVF(ctx, b.tx.host, b.record.Device, b.record.HostVF)
	switch {
	case errors.Is(err, nic.ErrNotFound):
		return nil
	case errors.Is(err, errPFAway):
		left, err = []ipstate.Item{{Kind: "vf", Key: "settings", Cause: err.Error()}}, nil
	}
	b.add(ipstate.Report{Left: left})
	return err
}
