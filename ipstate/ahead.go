package ipstate

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

var errPartial = errors.New("the state is partial: call Complete first")

func (n *Namespace) dropSweep() {
	n.sweep.stop()
	n.sweep, n.sweepFor = nil, nil
}

// Complete adds what a Partial state lacks and, if the state is Detached, does the
// rest of Detach's work. Before it changes a route it calls save, unless that is
// nil, to store the state. Store it afterwards too. For any other state it does nothing.
//
// It works wherever the link is, and in any process. After a crash, call it
// before Restore, and also if the link will never be restored. If only Detach's
// work fails, the state is no longer Partial and can be restored.
func (n *Namespace) Complete(state *State, save func() error) error {
	if state == nil || !state.Partial {
		return nil
	}
	if err := n.complete(state, save); err != nil {
		return fmt.Errorf("complete the capture of %s: %w", state.Link.Name, err)
	}
	return nil
}

func (n *Namespace) complete(state *State, save func() error) error {
	defer n.dropSweep()
	resumed := n.sweepFor != state
	if resumed {
		if err := n.sweepAgain(state); err != nil {
			return err
		}
	}
	s := n.sweep.scope
	found, err := n.sweep.wait()
	if err != nil {
		return err
	}
	leaving, err := s.exclusiveAddresses(state)
	if err != nil {
		return err
	}
	var stayed State // the addresses of a link that a crash kept from leaving
	if resumed && s.link.Index > 0 {
		if err := s.captureAddresses(&stayed); err != nil {
			return err
		}
	}
	// After a crash other links may have left, and save is the time to Inherit from them.
	if changed := state.takeLate(s.decodeFound(found), leaving); save != nil && (changed || resumed) {
		if err := save(); err != nil {
			return err
		}
	}
	if state.Detached {
		err = s.detachRoutes(state, slices.DeleteFunc(inMainIPv4(state.Routes), func(r Route) bool { return hasAddress(stayed.Addresses, r.Source) }))
	}
	for _, r := range s.holding(state) {
		if err := s.changeRoute(unix.RTM_DELROUTE, 0, r); err != nil && !errors.Is(err, unix.ESRCH) {
			return wrap("delete route", r, err)
		}
	}
	state.Partial = false
	return err
}

// sweepAgain starts the scan that another process began, or this one dropped.
func (n *Namespace) sweepAgain(state *State) error {
	n.dropSweep()
	s, err := n.scopeOf(state.Link.Name)
	if errors.Is(err, unix.ENODEV) {
		s, err = n.scope(), nil
		s.link.Index = -1 // zero stands for no link in a route
	}
	if err != nil {
		return err
	}
	s.self = state.Link.Name
	scan := routeScan{family: unix.AF_INET, link: s.link.Index}
	if scan.sources, err = s.exclusiveAddresses(state); err == nil {
		n.sweep, err = s.startSweep(scan, inMainIPv4(state.Routes))
	}
	return err
}

func inMainIPv4(routes []Route) []Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r Route) bool { return r.Table != unix.RT_TABLE_MAIN || !r.Destination.Addr().Is4() })
}

// takeLate adds what a sweep found of other links' routes: those that use one of
// the leaving addresses, and those that come behind the link's own. It can be repeated.
func (s *State) takeLate(found []Route, leaving map[netip.Addr]bool) (changed bool) {
	self, known := s.Link.Name, routesByKey(s.Routes)
	isOwn := func(r Route) bool { return r.via() == self }
	orders := map[routeKey][]string{}
	for _, r := range found {
		// The sweep came by either before the link left or after, so its own may be missing.
		behind := slices.Clone(r.Order)
		if len(behind) == 0 {
			behind = []string{r.via()}
		}
		behind = slices.DeleteFunc(behind, func(via string) bool { return via == self })
		if len(behind) > 0 && slices.ContainsFunc(known[r.key()], isOwn) {
			orders[r.key()] = slices.Insert(behind, 0, self)
		}
		if !isOwn(r) && leaving[r.Source] && !r.implied() && !slices.ContainsFunc(known[r.key()], r.related) {
			s.keep(r)
			changed = true
		}
	}
	for i, r := range s.Routes {
		if order, ok := orders[r.key()]; ok && len(r.Order) < len(order) {
			s.Routes[i].Order, changed = order, true
		}
	}
	return changed
}

// holding returns the routes that keep the link's IPv4 addresses local when it has left.
// The kernel then spares the routes that have one as their source. It does not
// look again when these are deleted.
func (s *scope) holding(state *State) (routes []Route) {
	const loopback = 1
	for _, a := range state.Addresses {
		if addr := a.Prefix.Addr(); addr.Is4() && !addr.IsMulticast() {
			routes = append(routes, Route{
				Destination: netip.PrefixFrom(addr, addr.BitLen()), Table: unix.RT_TABLE_LOCAL, Metric: passingMetric,
				Type: unix.RTN_LOCAL, Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_HOST, Paths: []Path{{Link: s.nameOf(loopback)}},
			})
		}
	}
	return routes
}
