package ipstate

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

func (s *scope) captureRoutes(state *State) error {
	sources, err := s.exclusiveAddresses(state)
	if err != nil {
		return err
	}
	// A VRF has a main table of its own, and a nexthop group hides whose a route is.
	s.mayGoAhead = s.mayGoAhead && state.Link.VRFTable == 0 && len(state.Nexthops) == 0
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		// The kernel can filter by link, but that hides the routes that only use the
		// link's address, and those that compete with its own. So it only serves to
		// find that the link has nothing of a family.
		var found []foundRoute
		scan := routeScan{family: family, link: s.link.Index, sources: sources, nexthops: state.Nexthops}
		used := slices.ContainsFunc(state.Addresses, func(a Address) bool { return rtnl.Family(a.Prefix.Addr()) == family && !a.KernelMade() })
		if !used {
			found, err = scan.run(s.nl, 0, s.link.Index, nil)
			used = len(state.Nexthops) > 0 || slices.ContainsFunc(s.decodeFound(found), func(r Route) bool { return !r.implied() })
		}
		if used && err == nil {
			found, err = s.everywhere(scan)
		}
		if err != nil {
			return err
		}
		state.Routes = append(state.Routes, s.decodeFound(found)...)
	}
	state.markRemovedSubnetRoutes()
	all, acceptsRA := state.Routes, s.acceptsRA()
	state.Routes = nil
	for _, r := range all {
		switch {
		case r.implied():
		case r.Destination.Addr().Is6() && acceptsRA && (r.Protocol == unix.RTPROT_RA || r.Protocol == unix.RTPROT_KERNEL && r.Expires != 0):
			state.Learned.Routes = append(state.Learned.Routes, r)
		default:
			state.keep(r)
		}
	}
	return nil
}

func (s *State) keep(r Route) {
	if slices.ContainsFunc(r.Paths, Path.runsProgram) {
		s.Uncaptured = append(s.Uncaptured, "route "+r.String()+", which runs a BPF program")
		return
	}
	if r.Destination.Addr().Is6() { // IPv6 adds a route behind its equals, always
		if len(r.Order) > 0 && r.Order[len(r.Order)-1] != r.via() && r.via() == s.Link.Name {
			s.Uncaptured = append(s.Uncaptured, "the place of route "+r.String()+" ahead of its equals on other links")
		}
		r.Order = nil
	}
	// A route cannot wait for the router to give its source address out again.
	if i := slices.IndexFunc(s.Learned.Addresses, func(a Address) bool { return a.Prefix.Addr() == r.Source }); i >= 0 && !hasAddress(s.Addresses, r.Source) {
		s.Addresses = append(s.Addresses, s.Learned.Addresses[i])
	}
	s.Routes = append(s.Routes, r)
}

// acceptsRA reports whether the kernel handles router advertisements on the link.
// If not, routes that claim to be from one are a network manager's.
func (s *scope) acceptsRA() bool {
	conf := s.link.Attrs.Get(unix.IFLA_AF_SPEC).Get(unix.AF_INET6).Get(unix.IFLA_INET6_CONF)
	const acceptRA = 3 * 4 // after forwarding, hop limit and MTU
	accept := rtnl.U32(conf[min(acceptRA, len(conf)):])
	return accept == 2 || accept != 0 && rtnl.U32(conf) == 0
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

// implied reports whether the route comes with the link or an address. Subnet and
// broadcast routes do too, but are kept as their order matters.
func (r Route) implied() bool {
	dst := r.Destination.Addr()
	return r.Protocol == unix.RTPROT_KERNEL &&
		(r.Type != unix.RTN_UNICAST && r.Type != unix.RTN_BROADCAST || dst.Is6() && (dst.IsLinkLocalUnicast() || dst.IsMulticast()))
}

func (p Path) runsProgram() bool {
	return p.Extra != "" && rtnl.U16(p.Extra.attrs().Get(unix.RTA_ENCAP_TYPE)) == unix.LWTUNNEL_ENCAP_BPF
}

// subnetRoute returns the route that the kernel adds for an address, if it adds one
// for the first address of that subnet.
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
	return r, a.Peer.IsValid() || !a.Prefix.IsSingleIP()
}

func (s *State) markRemovedSubnetRoutes() {
	byKey := routesByKey(s.Routes)
	seen := map[netip.Prefix]bool{}
	for i, a := range s.Addresses {
		if auto, ok := s.subnetRoute(a); ok && (!seen[a.Subnet()] || a.Prefix.Addr().Is6()) {
			s.Addresses[i].SubnetRouteRemoved = !slices.ContainsFunc(byKey[auto.key()], auto.identical)
		}
		seen[a.Subnet()] = true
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
