package ipstate

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// This file holds released API that new code does not need, and reads what only
// the first release wrote.

// CaptureOptions once took work out of the time before a move.
//
// Deprecated: They have no effect.
type CaptureOptions struct {
	Ahead      bool
	Prefetched *Prefetched
}

// CaptureWith is Capture. The state is never Partial.
//
// Deprecated: Use Capture.
func (n *Namespace) CaptureWith(link string, _ CaptureOptions) (*State, error) {
	return n.Capture(link)
}

// Prefetched is the result of Prefetch.
//
// Deprecated: It holds nothing.
type Prefetched struct{}

// Prefetch returns a value for CaptureOptions, and leaves all reading to the capture.
//
// Deprecated: Use Capture alone.
func (n *Namespace) Prefetch(...string) *Prefetched { return &Prefetched{} }

// Resume is Restore for what an earlier one left, given its IncompleteError.Missing.
// Any other difference has been made since, and stays. With nil it is Restore.
//
// Deprecated: Use RestoreItems, which does not depend on the wording of a message.
func (n *Namespace) Resume(link string, state *State, left []string) (skipped []string, _ error) {
	if left == nil {
		return n.Restore(link, state)
	}
	only := make([]Item, len(left))
	for i, text := range left {
		only[i].Cause = text
	}
	report, err := n.RestoreItems(link, state, only)
	if err != nil {
		return nil, err
	}
	return texts(report.Skipped), report.Err()
}

// namedInText reports whether one of the lines is about item. It is the only code
// that reads a message back: the first release recorded what a return had left as
// lines like "route 198.18.0.0/16 nhid 7: invalid argument" and "no altname x".
func namedInText(item Item, lines []Item) bool {
	return slices.ContainsFunc(lines, func(line Item) bool {
		text := strings.TrimPrefix(strings.TrimPrefix(line.Cause, "no "), item.Kind+" ")
		rest, found := strings.CutPrefix(text, strings.TrimPrefix(item.Key, item.Kind+" "))
		return line.Kind == "" && found && (rest == "" || strings.HasPrefix(rest, ": "))
	})
}

var errPartial = errors.New("the state is partial: call Complete first")

// Complete adds what a Partial state lacks and, if the state is Detached, does the
// rest of Detach's work. Before it changes a route it calls save, unless that is
// nil, to store the state. Store it afterwards too. For any other state it does nothing.
//
// It works wherever the link is. Call it before Restore, and also if the link will
// never be restored. If only Detach's work fails, the state is no longer Partial
// and can be restored.
//
// Deprecated: Only a state that an earlier release stored can be Partial.
func (n *Namespace) Complete(state *State, save func() error) error {
	if state == nil || !state.Partial {
		return nil
	}
	if err := n.complete(state, save); err != nil {
		return fmt.Errorf("complete the capture of %s: %w", state.Link.Name, err)
	}
	return nil
}

// complete reads the part of IPv4's main table that the first release read during
// the move. It treats the link as absent, so only addresses that have left count.
func (n *Namespace) complete(state *State, save func() error) error {
	d, err := n.newDevice(rtnl.Link{Index: -1}, state)
	if err != nil {
		return err
	}
	defer d.close()
	left, err := exclusiveAddresses(d, state)
	if err != nil {
		return err
	}
	live, err := d.routes.list(unix.AF_INET, everyLink, needing(d, left, nil), withKeyOf(state.Routes))
	if err != nil {
		return err
	}
	// A state was only left partial if each of the link's routes in the main table came first.
	equals := routesByKey(live)
	for i, r := range state.Routes {
		if r.Table == unix.RT_TABLE_MAIN && len(r.Order) == 0 && len(equals[r.key()]) > 0 {
			state.Routes[i].Order = append([]string{d.name}, vias(equals[r.key()])...)
		}
	}
	state.addSharedRoutes(live, left)
	if save != nil {
		if err := save(); err != nil {
			return err
		}
	}
	if state.Detached {
		err = detachRoutes(d, state, save)
	}
	if err := deleteHoldingRoutes(d, state); err != nil {
		return err
	}
	state.Partial = false
	return err
}

// deleteHoldingRoutes removes the local routes by which the first release had the
// kernel spare the routes that it had not read yet.
func deleteHoldingRoutes(d *device, state *State) error {
	const loopback = 1
	for _, a := range state.Addresses {
		addr := a.Prefix.Addr()
		if !addr.Is4() {
			continue
		}
		r := Route{
			Destination: netip.PrefixFrom(addr, addr.BitLen()), Table: unix.RT_TABLE_LOCAL, Metric: temporaryMetric,
			Type: unix.RTN_LOCAL, Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_HOST, Paths: []Path{{Link: d.links.name(loopback)}},
		}
		if err := d.routes.delete(r); err != nil && !errors.Is(err, unix.ESRCH) {
			return wrap("delete route", r, err)
		}
	}
	return nil
}
