package ipstate

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Detach takes the link's paths and addresses out of the IPv4 routes that it
// shares with other links, so that those routes go on working when it leaves.
// The kernel would delete them whole; in IPv6 it trims them by itself. Restore
// undoes this, whether or not the link has moved in between.
func (n *Namespace) Detach(state *State) error {
	s, _, err := n.prepare(state.Link.Name, state)
	if err != nil {
		return err
	}
	shared := slices.DeleteFunc(slices.Clone(state.Routes), func(r Route) bool {
		own, others := r.split(s.self)
		return r.Destination.Addr().Is6() || len(own) > 0 && len(others) == 0
	})
	if len(shared) == 0 {
		return nil
	}
	leaving, err := s.exclusiveAddresses(state)
	if err != nil {
		return err
	}
	live, err := s.liveRoutes(shared)
	if err != nil {
		return err
	}
	var errs []error
	for _, r := range shared {
		i := slices.IndexFunc(live[r.key()], func(l Route) bool { return s.remnant(l, r) })
		if i < 0 {
			continue
		}
		old := live[r.key()][i]
		rest := old
		if _, rest.Paths = old.split(s.self); leaving[old.Source] {
			rest.Source = netip.Addr{}
		}
		if rest.identical(old) {
			continue
		}
		// EEXIST: an equal route is there already, and will do.
		if err := s.replaceRoute(old, rest, i == 0); err != nil && !errors.Is(err, unix.EEXIST) {
			errs = append(errs, fmt.Errorf("detach from route %s: %w", old, err))
		}
	}
	return errors.Join(errs...)
}

// Inherit completes a fresh capture from the state of a link that is away. A
// route or nexthop group that the two share was captured here without the
// other's part. With it, the links can be restored in any order.
func (s *State) Inherit(away *State) {
	theirs := routesByKey(away.Routes)
	for i := range s.Routes {
		r := &s.Routes[i]
		for _, whole := range theirs[r.key()] {
			if slices.Contains(whole.Order, r.via()) {
				r.Order = merge(whole.Order, r.Order, whole.Order, func(a, b string) bool { return a == b })
			}
			if r.NexthopID != whole.NexthopID || r.NexthopID == 0 && !slices.ContainsFunc(r.Paths, whole.hasPath) {
				continue
			}
			if !r.Source.IsValid() && hasAddress(away.Addresses, whole.Source) {
				r.Source = whole.Source
			}
			if len(r.Paths) == 1 && len(whole.Paths) > 1 {
				r.Paths[0].Weight = whole.Paths[slices.IndexFunc(whole.Paths, r.Paths[0].same)].Weight
			}
			r.Paths = merge(whole.Paths, r.Paths, whole.Paths, Path.same)
		}
	}
	for i := range s.Nexthops {
		for _, whole := range away.Nexthops {
			if n := &s.Nexthops[i]; n.ID == whole.ID && len(n.Members) > 0 {
				n.Members = merge(whole.Members, n.Members, whole.Members, Member.same)
			}
		}
	}
}

// merge returns have with the items of add that it lacks. Those that order knows
// come first, as it has them.
func merge[T any](order, have, add []T, same func(a, b T) bool) []T {
	index := func(list []T, v T) int { return slices.IndexFunc(list, func(w T) bool { return same(v, w) }) }
	all := slices.Clone(have)
	for _, v := range add {
		if index(all, v) < 0 {
			all = append(all, v)
		}
	}
	rank := func(v T) int {
		if i := index(order, v); i >= 0 {
			return i
		}
		return len(order)
	}
	slices.SortStableFunc(all, func(a, b T) int { return rank(a) - rank(b) })
	return all
}
