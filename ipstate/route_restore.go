package ipstate

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

func (s *scope) routeFixes(want *State) (fixes []fix, _ error) {
	var unwanted []Route
	for _, a := range want.Addresses {
		if auto, ok := want.subnetRoute(a); ok && a.SubnetRouteRemoved {
			unwanted = append(unwanted, auto)
		}
	}
	probe := s.bare && len(unwanted) == 0
	unwanted = append(unwanted, s.scaffolds(want)...)
	live, err := s.liveRoutes(slices.Concat(want.Routes, unwanted), probe)
	if err != nil {
		return nil, err
	}
	// An IPv6 route that replaced the kernel's cannot be added beside it.
	for _, r := range unwanted {
		if slices.ContainsFunc(live[r.key()], r.identical) {
			live[r.key()] = slices.DeleteFunc(live[r.key()], r.identical)
			fixes = append(fixes, fix{"no route " + r.String(), func() error { return s.changeRoute(unix.RTM_DELROUTE, 0, r) }})
		}
	}
	routes, err := s.withoutAbsentSources(want)
	if err != nil {
		return nil, err
	}
	// A gateway must be reachable before it is used, so direct routes go first,
	// but the routes of one key keep their order.
	late := map[routeKey]int{}
	for _, r := range routes {
		late[r.key()] = max(late[r.key()], r.indirection())
	}
	slices.SortStableFunc(routes, func(a, b Route) int { return cmp.Compare(late[a.key()], late[b.key()]) })
	var additions []fix
	led := map[routeKey]bool{}
	for _, r := range routes {
		rivals := live[r.key()]
		slot := contest{rivals: rivals, remnant: s.closest(rivals, r), lead: !led[r.key()] && r.outranks(rivals)}
		led[r.key()] = true
		apply := s.routeFix(want, r, slot)
		if apply == nil {
			continue
		}
		f := fix{"route " + r.String(), func() error { return s.insist(r.Table, r.Paths, apply) }}
		// Replacing a route relies on its position, which adding another can change.
		if slot.remnant >= 0 {
			fixes = append(fixes, f)
		} else {
			additions = append(additions, f)
		}
	}
	return append(fixes, additions...), nil
}

func (r Route) indirection() int {
	if r.NexthopID != 0 || slices.ContainsFunc(r.Paths, func(p Path) bool { return p.Gateway.IsValid() }) {
		return 1
	}
	return 0
}

// outranks reports whether the route used to come before the one that wins now.
// Only the winner is put right: ordering the rest would mean deleting routes of
// other links for a moment, and a crash then would lose them.
func (r Route) outranks(rivals []Route) bool {
	rank := slices.Index(r.Order, r.via())
	return len(rivals) > 0 && rank >= 0 && rank < slices.Index(r.Order, rivals[0].via())
}

// contest is what a route finds at its key.
type contest struct {
	rivals  []Route // the live routes, in the order in which they win
	remnant int     // the one that other links have kept of the route, or -1
	lead    bool    // the route has to come before them
}

func (c contest) position() uint16 {
	if c.lead {
		return prependRoute
	}
	return appendRoute
}

// routeFix returns what makes r true among the live routes of its key, or nil.
func (s *scope) routeFix(want *State, r Route, c contest) func() error {
	if s.taken[r.NexthopID] {
		return func() error { return errTaken }
	}
	own, _ := r.split(s.self)
	held := slices.IndexFunc(c.rivals, func(live Route) bool { return s.holds(live, r) })
	switch {
	case len(own) == 0 && c.remnant >= 0 && !s.holds(c.rivals[c.remnant], r): // another route on the same path proves nothing
	case held >= 0:
		return s.tidy(r, c.rivals[held], c)
	case c.remnant < 0:
		return s.addAnew(want, r, c)
	}
	if remnant := c.rivals[c.remnant]; !slices.ContainsFunc(c.rivals[:c.remnant], remnant.deletes) {
		return s.rejoin(r, remnant, c.remnant == 0)
	}
	s.skip("route "+r.String(), "the kernel cannot tell what is left of it from the route before it")
	return nil
}

// deletes reports whether a request to delete r could take another IPv4 route of
// its key. The kernel lets an option that the request lacks match any value.
func (r Route) deletes(o Route) bool {
	r.Source, r.MTU, r.AdvMSS, r.Tuning = cmp.Or(r.Source, o.Source), cmp.Or(r.MTU, o.MTU), cmp.Or(r.AdvMSS, o.AdvMSS), cmp.Or(r.Tuning, o.Tuning)
	return r.Destination.Addr().Is4() && r.identical(o)
}

// tidy returns what is left to do for r, which the kernel has as held.
func (s *scope) tidy(r, held Route, c contest) func() error {
	_, others := held.split(s.self)
	// A replaceRoute that was killed halfway leaves both forms of the route.
	stray := slices.IndexFunc(c.rivals, func(live Route) bool {
		return !s.holds(live, r) && s.remnant(live, r) && live.Protocol == r.Protocol && slices.EqualFunc(live.Paths, others, Path.same)
	})
	if stray >= 0 && len(r.Order) > 0 && len(c.rivals) > len(r.Order) {
		// The kernel may take the whole form instead; the next round then completes the other.
		return func() error { return s.changeRoute(unix.RTM_DELROUTE, 0, c.rivals[stray]) }
	}
	if !c.lead || len(others) > 0 {
		return nil
	}
	return func() error {
		if err := s.changeRoute(unix.RTM_DELROUTE, 0, held); err != nil {
			return err
		}
		return s.changeRoute(unix.RTM_NEWROUTE, prependRoute, held)
	}
}

// addAnew returns what adds r, of which nothing is left. Without a Detach the kernel
// has deleted the other links' paths too; with one, only a path that was down is
// this link's to bring back.
func (s *scope) addAnew(want *State, r Route, c contest) func() error {
	own, _ := r.split(s.self)
	usable := r
	usable.Paths = s.addable(r, slices.DeleteFunc(slices.Clone(r.Paths), func(p Path) bool { return p.Link != s.self && want.Detached && !p.Down }))
	if r.NexthopID == 0 && len(usable.Paths) == 0 || r.NexthopID != 0 && !want.hasNexthop(r.NexthopID) && (want.Detached || !s.nexthopExists(r.NexthopID)) {
		return nil // it only borrowed this link's address, and has been removed or is away
	}
	if r.Destination.Addr().Is6() && r.NexthopID == 0 && r.indirection() > 0 &&
		slices.ContainsFunc(c.rivals, func(o Route) bool { return o.NexthopID == 0 && o.indirection() > 0 && o.via() != s.self }) {
		s.skip("route "+r.String(), "another has taken its place") // and IPv6 would merge the two
		return nil
	}
	return func() error {
		err := s.changeRoute(unix.RTM_NEWROUTE, c.position(), usable)
		if errors.Is(err, unix.EEXIST) && r.Destination.Addr().Is4() {
			return errInPlace
		}
		if err != nil && len(own) > 0 && len(own) < len(usable.Paths) {
			usable.Paths = own
			err = s.changeRoute(unix.RTM_NEWROUTE, c.position(), usable)
		}
		return err
	}
}

// rejoin returns what puts the link's part of r back into its remnant.
func (s *scope) rejoin(r, remnant Route, first bool) func() error {
	ours := slices.DeleteFunc(slices.Clone(r.Paths), func(p Path) bool { return p.Link != s.self && !p.Down })
	whole := remnant
	whole.Paths, whole.Source = s.addable(r, merge(r.Paths, remnant.Paths, ours, Path.same)), cmp.Or(remnant.Source, r.Source)
	if len(whole.Paths) == 0 && len(remnant.Paths) > 0 {
		return nil
	}
	for j, p := range whole.Paths {
		if k := slices.IndexFunc(r.Paths, p.same); p.Weight == 0 && k >= 0 {
			whole.Paths[j].Weight = r.Paths[k].Weight
		}
	}
	return func() error { return s.replaceRoute(remnant, whole, first) }
}

// addable drops the paths of other links that are away or down, and names the latter.
func (s *scope) addable(r Route, paths []Path) []Path {
	_, others := r.split(s.self)
	up := map[string]bool{s.self: true}
	for _, p := range slices.Concat(others, paths) {
		if _, known := up[p.Link]; !known {
			if link, err := s.nl.LinkByName(p.Link); err == nil {
				up[p.Link] = link.Up()
			}
		}
	}
	for _, p := range others {
		if isUp, present := up[p.Link]; present && !isUp {
			s.skip("the path "+p.String()+" to "+r.Destination.String(), "its link is down")
		}
	}
	return slices.DeleteFunc(paths, func(p Path) bool { return !up[p.Link] })
}

// remnant reports whether live is what other links have kept of the route r.
func (s *scope) remnant(live, r Route) bool {
	own, others := r.split(s.self)
	r.Paths = others
	return (len(own) == 0 || len(others) > 0) && r.related(live)
}

// closest returns the index of the remnant of r that is most like it, or -1.
func (s *scope) closest(rivals []Route, r Route) int {
	best, top := -1, -1
	for i, live := range rivals {
		score := 0
		for _, p := range live.Paths {
			if r.hasPath(p) {
				score += 4
			}
		}
		if r.identical(live) {
			score += 3
		}
		if live.sameTuning(r) {
			score += 2
		}
		if !live.Source.IsValid() || live.Source == r.Source { // Detach leaves it none
			score++
		}
		if s.remnant(live, r) && score > top {
			best, top = i, score
		}
	}
	return best
}

// holds reports whether live has all that the link contributes to r: its paths
// and its source address. The rest of a shared route is for others to change.
func (s *scope) holds(live, r Route) bool {
	own, _ := r.split(s.self)
	for _, p := range own {
		if !live.hasPath(p) {
			return false
		}
	}
	if s.remnant(live, r) {
		return live.Source.IsValid() || !r.Source.IsValid()
	}
	// IPv6 has one route for a destination and a path, whatever its options.
	return len(own) > 0 && (live.sameOptions(r) || r.Destination.Addr().Is6())
}

// replaceRoute swaps a route with no gap. The kernel's replace takes the first
// route of a key, so any other is added anew before it is deleted.
func (s *scope) replaceRoute(old, next Route, first bool) error {
	if first || old.Destination.Addr().Is6() && old.indirection() > 0 {
		return s.changeRoute(unix.RTM_NEWROUTE, unix.NLM_F_REPLACE, next)
	}
	if old.Destination.Addr().Is6() { // IPv6 takes the two for duplicates
		return errors.Join(s.changeRoute(unix.RTM_DELROUTE, 0, old), s.changeRoute(unix.RTM_NEWROUTE, appendRoute, next))
	}
	if err := s.changeRoute(unix.RTM_NEWROUTE, appendRoute, next); err != nil {
		return err
	}
	return s.changeRoute(unix.RTM_DELROUTE, 0, old)
}

// withoutAbsentSources returns the routes, less any source address that belongs
// to a link which is away. That link's own restore puts it back.
func (s *scope) withoutAbsentSources(want *State) ([]Route, error) {
	routes, usable := slices.Clone(want.Routes), map[netip.Addr]bool{{}: true}
	for _, a := range want.Addresses {
		usable[a.Prefix.Addr()] = true
	}
	if !slices.ContainsFunc(routes, func(r Route) bool { return !usable[r.Source] }) {
		return routes, nil
	}
	elsewhere, err := s.addressesElsewhere()
	maps.Copy(usable, elsewhere)
	for i, r := range routes {
		if _, known := usable[r.Source]; !known && r.Source.Is4() { // IPv4 is content with a local route
			to, _ := s.lookUp(r.Source)
			usable[r.Source] = to.Type == unix.RTN_LOCAL
		}
		if !usable[r.Source] {
			routes[i].Source = netip.Addr{}
		}
	}
	return routes, err
}

// liveRoutes returns the kernel's routes that have the key of one of the given. It
// lets the kernel filter by link, unless other links' routes can matter.
//
// Even then the kernel walks the whole table. With probe, a link's own IPv4 routes
// are not read: adding one tells as exactly whether it is there.
func (s *scope) liveRoutes(like []Route, probe bool) (map[routeKey][]Route, error) {
	slots := map[slot]bool{}
	for _, r := range like {
		slots[r.key().slot()] = true
	}
	var g glance
	var live []Route
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		needed, filter := false, s.link.Index
		for _, r := range like {
			if rtnl.Family(r.Destination.Addr()) == family {
				needed = true
				if own, others := r.split(s.self); len(own) == 0 || len(others) > 0 || len(r.Order) > 0 ||
					family == unix.AF_INET6 && r.indirection() > 0 {
					filter = 0
				}
			}
		}
		if !needed || family == unix.AF_INET && filter != 0 && probe {
			continue
		}
		routes, err := s.dumpRoutes(family, filter, func(m []byte) bool {
			g.at(m)
			return slots[g.slot]
		})
		if err != nil {
			return nil, err
		}
		live = append(live, routes...)
	}
	return routesByKey(live), nil
}
