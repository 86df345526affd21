package ipstate

import (
	"errors"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// temporaryMetric marks the routes that stand only while another is added. One that a
// crash leaves behind is deleted by the next restore, and is never captured.
const temporaryMetric = math.MaxUint32 - 110

func (r Route) isTemporary() bool {
	return r.Metric == temporaryMetric && r.Type == unix.RTN_UNICAST && r.Protocol == unix.RTPROT_STATIC
}

// withGatewayRoutes calls add, which adds a route or nexthop with the given paths.
// The kernel keeps paths that it would not take anew: those whose gateway has since
// become unreachable, and those of a link that is down. So if it refuses, this sets
// up what the kernel wants to see, tries again, and takes that away.
func withGatewayRoutes(d *device, table uint32, paths []Path, add func() error) (err error) {
	err = add()
	if !errors.Is(err, unix.ENETUNREACH) && !errors.Is(err, unix.EHOSTUNREACH) && !errors.Is(err, unix.ENETDOWN) {
		return err
	}
	// If one of these steps fails, the second try fails as the first did.
	usesLink := slices.ContainsFunc(paths, func(p Path) bool { return p.Link == d.name })
	if usesLink && len(paths) > 1 && !d.link.Up() && d.setUp(true) == nil {
		defer func() { err = errors.Join(err, d.setUp(false)) }()
	}
	for _, p := range paths {
		if r, needed := gatewayRoute(table, p); needed && d.routes.add(r, appendRoute) == nil {
			defer func() { err = errors.Join(err, d.routes.delete(r)) }()
		}
	}
	return add()
}

// gatewayRoute returns a route that makes a path's gateway reachable, if it needs one.
func gatewayRoute(table uint32, p Path) (r Route, needed bool) {
	if !p.Gateway.IsValid() || p.OnLink || p.Gateway.Is6() && p.Gateway.IsLinkLocalUnicast() {
		return Route{}, false
	}
	r = Route{
		Destination: netip.PrefixFrom(p.Gateway, p.Gateway.BitLen()), Table: table, Metric: temporaryMetric,
		Type: unix.RTN_UNICAST, Protocol: unix.RTPROT_STATIC, Paths: []Path{{Link: p.Link}},
	}
	if p.Gateway.Is4() {
		r.Scope = unix.RT_SCOPE_LINK
	}
	return r, true
}
