package ipstate

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// glance is what one pass over a route message shows, without allocating. It is
// all the work done for the many routes that have nothing to do with the link.
type glance struct {
	key       routeKey
	source    netip.Addr
	nexthopID uint32
	first     int // the link of the first path
	multipath bool
}

func glanceAt(m rtnl.Route) (g glance) {
	var dst []byte
	for kind, v := range m.Attrs().All {
		switch kind {
		case unix.RTA_DST:
			dst = v
		case unix.RTA_SRC:
			g.key.from = rtnl.Prefix(m[0], v, m[2])
		case unix.RTA_TABLE:
			g.key.table = rtnl.U32(v)
		case unix.RTA_PRIORITY:
			g.key.metric = rtnl.U32(v)
		case unix.RTA_PREFSRC:
			g.source = rtnl.Addr(v)
		case rtnl.RTANexthopID:
			g.nexthopID = rtnl.U32(v)
		case unix.RTA_OIF:
			g.first = int(rtnl.U32(v))
		case unix.RTA_MULTIPATH:
			g.first, g.multipath = int(rtnl.U32(v[min(4, len(v)):])), true
		}
	}
	g.key.destination, g.key.tos = rtnl.Prefix(m[0], dst, m[1]), m[3]
	return g
}

func (g *glance) goesThrough(m rtnl.Route, link int) bool {
	if g.multipath {
		for p := range m.Paths() {
			if p.Link == link {
				return true
			}
		}
	}
	return g.first == link
}

func (s *scope) captureRoutes(state *State) error {
	sources, err := s.exclusiveAddresses(state)
	if err != nil {
		return err
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		// The kernel can filter by link, but that hides the routes that only use
		// the link's address, and the routes that compete with its own.
		filter := s.link.Index
		if family == unix.AF_INET && s.link.Up() || slices.ContainsFunc(state.Addresses, func(a Address) bool { return rtnl.Family(a.Prefix.Addr()) == family }) {
			filter = 0
		}
		routes, err := s.scanRoutes(family, filter, sources, state.Nexthops)
		if err != nil {
			return err
		}
		state.Routes = append(state.Routes, routes...)
	}
	state.markRemovedSubnetRoutes()
	state.Routes = slices.DeleteFunc(state.Routes, func(r Route) bool {
		if slices.ContainsFunc(r.Paths, Path.runsProgram) {
			state.Uncaptured = append(state.Uncaptured, "route "+r.String()+", which runs a BPF program")
			return true
		}
		return r.relearned()
	})
	return nil
}

// exclusiveAddresses returns the addresses that leave the namespace with the link.
func (s *scope) exclusiveAddresses(state *State) (map[netip.Addr]bool, error) {
	if len(state.Addresses) == 0 {
		return nil, nil
	}
	elsewhere, err := s.addressesElsewhere()
	own := map[netip.Addr]bool{}
	for _, a := range state.Addresses {
		own[a.Prefix.Addr()] = !elsewhere[a.Prefix.Addr()]
	}
	return own, err
}

// scanRoutes streams a dump and keeps the routes that need the link. Routes with
// one key come in a row, in the order in which they win.
func (s *scope) scanRoutes(family uint8, filter int, sources map[netip.Addr]bool, nexthops []Nexthop) ([]Route, error) {
	type found struct {
		message rtnl.Route
		rivals  []glance
	}
	var (
		kept  []found
		run   []glance // the routes so far with the current key
		inRun int      // where that key's routes start in kept
	)
	endRun := func() {
		for ; inRun < len(kept); inRun++ {
			if len(run) > 1 && family == unix.AF_INET {
				kept[inRun].rivals = slices.Clone(run)
			}
		}
		run = run[:0]
	}
	err := s.nl.Scan(unix.RTM_GETROUTE, rtnl.RouteFilter(family, 0, filter), func() { kept, run, inRun = nil, nil, 0 }, func(m []byte) bool {
		if !isIPRoute(m) || m[0] != family { // a kernel without IPv6 answers with every family
			return true
		}
		g := glanceAt(m)
		if len(run) > 0 && run[0].key != g.key {
			endRun()
		}
		run = append(run, g)
		if g.goesThrough(m, s.link.Index) || g.source.IsValid() && sources[g.source] ||
			g.nexthopID != 0 && slices.ContainsFunc(nexthops, func(n Nexthop) bool { return n.ID == g.nexthopID }) {
			kept = append(kept, found{message: slices.Clone(m)})
		}
		return true
	})
	endRun()
	// Names are looked up only now, as the socket was busy with the dump.
	routes := make([]Route, len(kept))
	for i, f := range kept {
		routes[i] = s.decodeRoute(f.message)
		for _, g := range f.rivals {
			rival := Route{NexthopID: g.nexthopID}
			if g.nexthopID == 0 && g.first != 0 {
				rival.Paths = []Path{{Link: s.nameOf(g.first)}}
			}
			routes[i].Order = append(routes[i].Order, rival.via())
		}
	}
	return routes, err
}

// relearned reports whether the kernel made the route and will make it again.
// Subnet and broadcast routes are kept all the same, as their order matters.
func (r Route) relearned() bool {
	if r.Protocol == unix.RTPROT_KERNEL && r.Type != unix.RTN_UNICAST {
		return r.Type != unix.RTN_BROADCAST
	}
	dst := r.Destination.Addr()
	return dst.Is6() && (r.Protocol == unix.RTPROT_RA ||
		r.Protocol == unix.RTPROT_KERNEL && (r.Expires != 0 || dst.IsLinkLocalUnicast() || dst.IsMulticast()))
}

func (p Path) runsProgram() bool {
	return p.Extra != "" && rtnl.U16(p.Extra.attrs().Get(unix.RTA_ENCAP_TYPE)) == unix.LWTUNNEL_ENCAP_BPF
}

// subnetRoute returns the route that the kernel adds for an address, if it adds one.
func (s *State) subnetRoute(a Address) (Route, bool) {
	r := Route{
		Destination: a.Subnet(), Table: s.Link.table(), Metric: a.Metric,
		Type: unix.RTN_UNICAST, Protocol: unix.RTPROT_KERNEL, Paths: []Path{{Link: s.Link.Name}},
	}
	local := a.Prefix.Addr()
	if !s.Link.Up || a.Flags&unix.IFA_F_NOPREFIXROUTE != 0 || a.Prefix.Bits() == 0 {
		return r, false
	}
	if local.Is6() {
		r.Metric = cmp.Or(r.Metric, 256)
		return r, !a.Peer.IsValid() && local.IsGlobalUnicast()
	}
	r.Source, r.Scope = local, unix.RT_SCOPE_LINK
	primary := s.Addresses[slices.IndexFunc(s.Addresses, func(b Address) bool { return b.Subnet() == r.Destination })]
	return r, primary.Prefix == a.Prefix && (a.Peer.IsValid() || !a.Prefix.IsSingleIP())
}

func (s *State) markRemovedSubnetRoutes() {
	byKey := routesByKey(s.Routes)
	for i, a := range s.Addresses {
		if auto, ok := s.subnetRoute(a); ok {
			s.Addresses[i].SubnetRouteRemoved = !slices.ContainsFunc(byKey[auto.key()], auto.identical)
		}
	}
}

func routesByKey(routes []Route) map[routeKey][]Route {
	byKey := make(map[routeKey][]Route, len(routes))
	for _, r := range routes {
		byKey[r.key()] = append(byKey[r.key()], r)
	}
	return byKey
}

// identical compares two routes of one key, apart from the time they have left.
func (r Route) identical(o Route) bool {
	return r.sameOptions(o) && r.NexthopID == o.NexthopID && slices.EqualFunc(r.Paths, o.Paths, Path.same)
}

func (r Route) sameOptions(o Route) bool { return r.Source == o.Source && r.sameTuning(o) }

func (r Route) sameTuning(o Route) bool {
	return r.Type == o.Type && r.Protocol == o.Protocol && r.Scope == o.Scope &&
		r.Preference == o.Preference && r.MTU == o.MTU && r.AdvMSS == o.AdvMSS && r.Tuning == o.Tuning && r.Extra == o.Extra
}
