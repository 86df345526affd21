package netnsmove

import (
	"context"
	"slices"

	"github.com/niclend/niclend/ipstate"
)

// capture reads the host's state of a NIC. For a loan, as against a dry run, it
// may leave the rest to completeCapture, unless the NIC has state to inherit.
func (j *job) capture(link string, dryRun bool) (*ipstate.State, error) {
	entangled := slices.ContainsFunc(j.records, func(r *record) bool { return r.Entangled })
	return j.home.ip.CaptureWith(link, ipstate.CaptureOptions{Ahead: !dryRun && !entangled, Prefetched: j.prefetched})
}

// completeCapture finishes a partial state, and has write store it before any
// route of another link changes. The caller holds the shared lock.
func (c *call) completeCapture(r *record, write func(*record) error) error {
	if !r.partial() {
		return nil
	}
	reported := len(r.state.Uncaptured)
	return c.home.ip.Complete(r.state, func() error {
		r.warnOfUncaptured(r.state.Uncaptured[reported:])
		others, err := c.records()
		if err == nil {
			err = c.inherit(r, others)
		}
		if err != nil {
			return err
		}
		return write(r)
	})
}

// completeCutShort is completeCapture for a loan that did not get so far.
func (c *call) completeCutShort(r *record) error {
	err := c.completeCapture(r, func(r *record) error {
		c.noteProgress(r)
		return nil
	})
	if err != nil && !r.partial() {
		return nil // a route that cannot do without the NIC is about to have it back
	}
	return err
}

// abandonCapture is completeCapture for a record that is about to be dropped.
func (c *call) abandonCapture(ctx context.Context, r *record) error {
	if !r.partial() || r.HostNetnsID != c.home.id {
		return nil
	}
	unlock, err := c.store.LockShared(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return c.home.ip.Complete(r.state, nil)
}

func (r *record) warnOfUncaptured(items []string) {
	for _, item := range items {
		r.Warnings = append(r.Warnings, "will not be restored: "+item)
	}
}

// inherit completes the captured state from the loans that it shares routes with.
func (l *Lender) inherit(r *record, others []*record) error {
	for _, other := range others {
		if !other.Entangled || other.ID == r.ID {
			continue
		}
		away, err := l.read(other.ID)
		if err != nil {
			return err
		}
		if away != nil && away.state != nil {
			r.state.Inherit(away.state)
		}
	}
	r.Entangled = len(r.state.Nexthops) > 0 || slices.ContainsFunc(r.state.Routes, func(route ipstate.Route) bool {
		return len(route.Order) > 0 || len(route.Paths) != 1 || route.Paths[0].Link != r.state.Link.Name ||
			route.Source.IsValid() && !hasAddress(r.state, route.Source)
	})
	return nil
}
