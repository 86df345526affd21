package netnsmove

import (
	"context"
	"slices"

	"github.com/niclend/niclend/ipstate"
)

// This file reads and writes what only the first release needs in a record.

// takeResumePoint removes from a record what an earlier return has left, and returns
// it. The first release kept that as the text of Loan.Unfinished, which ipstate reads.
func (r *record) takeResumePoint() *resumePoint {
	resume := r.Resume
	if resume == nil && r.RestoredIndex != 0 && len(r.Unfinished) > 0 {
		resume = &resumePoint{Index: r.RestoredIndex}
		for _, text := range r.Unfinished {
			resume.Left = append(resume.Left, ipstate.Item{Cause: text})
		}
	}
	r.Resume, r.RestoredIndex = nil, 0
	return resume
}

// legacyIndex returns the RestoredIndex with which the first release can take up an
// unfinished return after a rollback. With zero it restores everything anew, as it must
// where it would not recognise an item's text.
func (p *resumePoint) legacyIndex() int {
	if p == nil || slices.ContainsFunc(p.Left, func(item ipstate.Item) bool { return item.Kind == "qdisc" }) {
		return 0
	}
	return p.Index
}

// isPartial reports whether the first release was killed while it read the host's routes.
func (r *record) isPartial() bool {
	return r.state != nil && r.state.Partial //nolint:staticcheck // This is what the field is kept for.
}

// completePartial reads the routes that a partial record lacks.
func completePartial(ctx context.Context, t *transaction, r *record) error {
	if !r.isPartial() {
		return nil
	}
	if err := t.lockNode(ctx); err != nil {
		return err
	}
	err := t.host.state.Complete(r.state, func() error { //nolint:staticcheck // Likewise.
		others, err := peekAll(t.lender.store)
		if err == nil {
			err = inheritRoutes(t.lender.store, r, others)
		}
		if err == nil {
			_, err = t.recordIntent(verbReturn, r)
		}
		return err
	})
	if !r.isPartial() {
		return nil // only a route that cannot do without the NIC is left, and it is about to have it back
	}
	return err
}
