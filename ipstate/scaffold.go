package ipstate

import (
	"errors"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// passingMetric marks the routes that stand only while a link is restored or leaves.
const passingMetric = math.MaxUint32 - 110

// insist runs add, which adds a route or nexthop with the given paths. The kernel
// keeps paths that it would not take anew: those whose gateway has since become
// unreachable, and those of a link that is down. So if it refuses, insist sets up
// what the kernel wants to see, tries again and takes that away.
func (s *scope) insist(table uint32, paths []Path, add func() error) error {
	err := add()
	refused := errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETDOWN)
	if !refused || !slices.ContainsFunc(paths, func(p Path) bool { return p.Link == s.self }) {
		return err
	}
	if !s.link.Up() && len(paths) > 1 && s.nl.SetFlags(s.link.Index, unix.IFF_UP, unix.IFF_UP) == nil {
		defer func() { _ = s.nl.SetFlags(s.link.Index, 0, unix.IFF_UP) }() // the next round sees a failure
	}
	for _, p := range paths {
		if r, ok := s.scaffold(table, p); ok && s.changeRoute(unix.RTM_NEWROUTE, appendRoute, r) == nil {
			defer func() { _ = s.changeRoute(unix.RTM_DELROUTE, 0, r) }() // likewise
		}
	}
	return add()
}

// scaffold is a route that makes a path's gateway reachable.
func (s *scope) scaffold(table uint32, p Path) (Route, bool) {
	r := Route{
		Destination: netip.PrefixFrom(p.Gateway, p.Gateway.BitLen()), Table: table, Metric: passingMetric,
		Type: unix.RTN_UNICAST, Protocol: unix.RTPROT_STATIC, Paths: []Path{{Link: s.self}},
	}
	if p.Gateway.Is4() {
		r.Scope = unix.RT_SCOPE_LINK
	}
	return r, p.Link == s.self && p.Gateway.IsValid() && !p.OnLink && (p.Gateway.Is4() || !p.Gateway.IsLinkLocalUnicast())
}

// scaffolds returns all that a restore which was killed may have left standing.
func (s *scope) scaffolds(want *State) (routes []Route) {
	seen := map[routeKey]bool{}
	add := func(table uint32, p Path) {
		if r, ok := s.scaffold(table, p); ok && !seen[r.key()] {
			routes, seen[r.key()] = append(routes, r), true
		}
	}
	for _, r := range want.Routes {
		for _, p := range r.Paths {
			add(r.Table, p)
		}
	}
	for _, n := range want.Nexthops {
		add(want.Link.table(), n.Path)
	}
	return routes
}
