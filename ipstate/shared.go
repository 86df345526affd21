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
// undoes this, whether or not the link has moved in between. Detach sets
// state.Detached; set it yourself in a state that is stored first.
//
// For a Partial state it adds a local route to each of the link's IPv4 addresses,
// so that the routes which have not been read survive until Complete.
func (n *Namespace) Detach(state *State) error {
	if state == nil {
		return errNoLink
	}
	s, err := n.scopeOf(state.Link.Name)
	if err != nil {
		return err
	}
	state.Detached = true
	// The group of an autojoin address would stay joined, and refuse the address later.
	for _, a := range state.Addresses {
		if a.Flags&unix.IFA_F_MCAUTOJOIN != 0 {
			if err := s.nl.Do(unix.RTM_DELADDR, 0, s.encodeAddress(a)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
				return fmt.Errorf("remove address %s: %w", a, err)
			}
		}
	}
	if state.Partial {
		for _, r := range s.holding(state) {
			if err := s.changeRoute(unix.RTM_NEWROUTE, appendRoute, r); err != nil && !errors.Is(err, unix.EEXIST) {
				return wrap("add route", r, err)
			}
		}
	}
	return s.detachRoutes(state, state.Routes)
}

// detachRoutes is Detach for some of a state's routes.
func (s *scope) detachRoutes(state *State, routes []Route) error {
	shared := slices.DeleteFunc(slices.Clone(routes), func(r Route) bool {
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
	live, err := s.liveRoutes(shared, false)
	if err != nil {
		return err
	}
	var errs []error
	for _, r := range shared {
		i := s.closest(live[r.key()], r)
		if i < 0 {
			continue
		}
		old := live[r.key()][i]
		rest := old
		if _, rest.Paths = old.split(s.self); leaving[old.Source] {
			rest.Source = netip.Addr{}
		}
		unchanged := rest.identical(old)
		// With only dead paths left, the kernel takes no route.
		if rest.Paths = s.addable(old, rest.Paths); unchanged || len(rest.Paths) == 0 && len(old.Paths) > 0 {
			continue
		}
		// A restore could not tell two equal routes apart.
		if slices.ContainsFunc(live[r.key()], rest.identical) {
			errs = append(errs, fmt.Errorf("route %s would become the same as another", old))
		} else if err := s.replaceRoute(old, rest, i == 0); err != nil {
			errs = append(errs, fmt.Errorf("detach from route %s: %w", old, err))
		}
	}
	return errors.Join(errs...)
}

// Inherit completes a fresh capture from the state of a link that is away. A
// route or nexthop group that the two share was captured here without the
// other's part. With it, the links can be restored in any order.
func (s *State) Inherit(away *State) {
	if away == nil {
		return
	}
	theirs := routesByKey(away.Routes)
	for i := range s.Routes {
		r := &s.Routes[i]
		for _, whole := range theirs[r.key()] {
			if slices.Contains(whole.Order, r.via()) {
				r.Order = merge(whole.Order, r.Order, whole.Order, func(a, b string) bool { return a == b })
			}
			if !r.related(whole) {
				continue
			}
			if !r.Source.IsValid() && hasAddress(away.Addresses, whole.Source) && r.sameTuning(whole) {
				r.Source = whole.Source
			}
			if len(r.Paths) == 1 && len(whole.Paths) > 1 {
				r.Paths[0].Weight = whole.Paths[slices.IndexFunc(whole.Paths, r.Paths[0].same)].Weight
			}
			r.Paths = merge(whole.Paths, r.Paths, whole.Paths, Path.same)
		}
	}
	// A route that left with the other link may need this one's address when it is back.
	ours := routesByKey(s.Routes)
	for _, r := range away.Routes {
		if hasAddress(s.Addresses, r.Source) && !slices.ContainsFunc(ours[r.key()], r.related) {
			r.Order = nil
			s.Routes = append(s.Routes, r)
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

// related reports whether two routes of one key are forms of the same route.
func (r Route) related(o Route) bool {
	if len(r.Paths) == 0 {
		return len(o.Paths) == 0 && r.NexthopID == o.NexthopID && r.Type == o.Type
	}
	return slices.ContainsFunc(r.Paths, o.hasPath)
}

// merge returns have with the items of add that it lacks. Those that order knows
// come first, as it has them. An item can be in a list twice, as a path can.
func merge[T any](order, have, add []T, same func(a, b T) bool) (all []T) {
	have, add = slices.Clone(have), slices.Clone(add)
	take := func(list *[]T, like T) (v T, ok bool) {
		i := slices.IndexFunc(*list, func(w T) bool { return same(like, w) })
		if ok = i >= 0; ok {
			v = (*list)[i]
			*list = slices.Delete(*list, i, i+1)
		}
		return v, ok
	}
	for _, v := range slices.Concat(order, have, add) {
		kept, had := take(&have, v)
		if added, ok := take(&add, v); had {
			all = append(all, kept)
		} else if ok {
			all = append(all, added)
		}
	}
	return all
}
