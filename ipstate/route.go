package ipstate

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// Route is an IPv4 or IPv6 route.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	// From restricts an IPv6 route to packets from a prefix.
	From netip.Prefix `json:"from,omitzero"`
	// Source is the preferred source address.
	Source   netip.Addr `json:"source,omitzero"`
	Table    uint32     `json:"table"`
	Metric   uint32     `json:"metric,omitempty"`
	TOS      uint8      `json:"tos,omitempty"`
	Type     uint8      `json:"type"`
	Protocol uint8      `json:"protocol"`
	Scope    uint8      `json:"scope,omitempty"`
	// Preference is an IPv6 route's ICMPV6_ROUTER_PREF_* value.
	Preference uint8 `json:"preference,omitempty"`
	// A route has either a nexthop object or paths of its own.
	NexthopID uint32 `json:"nexthopID,omitempty"`
	Paths     []Path `json:"paths,omitempty"`
	MTU       uint32 `json:"mtu,omitempty"`
	AdvMSS    uint32 `json:"advMSS,omitempty"`
	// Tuning holds the other RTA_METRICS, such as initcwnd and locks.
	Tuning Raw `json:"tuning,omitempty"`
	Extra  Raw `json:"extra,omitempty"`
	// Expires is the seconds that an IPv6 route has left, or zero for ever.
	Expires uint32 `json:"expires,omitempty"`
	// Order is set when several routes have this destination, table and
	// metric, as NICs on one subnet do. It names the link of each; the first wins.
	Order []string `json:"order,omitempty"`
}

// Path is one way out of a route.
type Path struct {
	Link    string     `json:"link,omitempty"`
	Gateway netip.Addr `json:"gateway,omitzero"`
	OnLink  bool       `json:"onLink,omitempty"`
	// Weight is zero unless the route has several paths.
	Weight int `json:"weight,omitempty"`
	// Down says that the link was down. The kernel keeps such a path, but takes no new one.
	Down bool `json:"down,omitempty"`
	// Extra holds encapsulation and realms.
	Extra Raw `json:"extra,omitempty"`
}

func (p Path) String() string {
	if p.Gateway.IsValid() {
		return fmt.Sprintf("via %s dev %s", p.Gateway, p.Link)
	}
	return "dev " + p.Link
}

// same compares paths apart from their state and their weights, which a lone path does not show.
func (p Path) same(q Path) bool {
	p.Weight, p.Down = q.Weight, q.Down
	return p == q
}

// String identifies the route much as ip-route prints it.
func (r Route) String() string {
	parts := []string{r.Destination.String()}
	add := func(when bool, format string, value any) {
		if when {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(r.From.IsValid(), "from %s", r.From)
	add(r.TOS != 0, "tos %#x", r.TOS)
	add(r.NexthopID != 0, "nhid %d", r.NexthopID)
	for _, p := range r.Paths {
		parts = append(parts, p.String())
	}
	add(r.Table != unix.RT_TABLE_MAIN, "table %d", r.Table)
	add(r.Source.IsValid(), "src %s", r.Source)
	add(r.Metric != 0, "metric %d", r.Metric)
	return strings.Join(parts, " ")
}

// routeKey is what the kernel files a route under. Several routes can share one.
type routeKey struct {
	destination, from netip.Prefix
	table, metric     uint32
	tos               uint8
}

func (r Route) key() routeKey { return routeKey{r.Destination, r.From, r.Table, r.Metric, r.TOS} }

// via is the route's entry in Order.
func (r Route) via() string {
	if len(r.Paths) == 0 {
		return fmt.Sprintf("nexthop %d", r.NexthopID)
	}
	return r.Paths[0].Link
}

func (r Route) hasPath(p Path) bool { return slices.ContainsFunc(r.Paths, p.same) }

// split divides the paths into those through link and the others.
func (r Route) split(link string) (own, others []Path) {
	for _, p := range r.Paths {
		if p.Link == link {
			own = append(own, p)
		} else {
			others = append(others, p)
		}
	}
	return own, others
}

// Routes lists the IPv4 and IPv6 routes of every table.
func (n *Namespace) Routes() ([]Route, error) {
	return n.scope().dumpRoutes(unix.AF_UNSPEC, 0, func([]byte) bool { return true })
}

// dumpRoutes decodes only after the dump, as naming links needs the socket.
func (s *scope) dumpRoutes(family uint8, link int, keep func([]byte) bool) ([]Route, error) {
	messages, err := dump(s, unix.RTM_GETROUTE, rtnl.RouteFilter(family, 0, link), func(m []byte) (rtnl.Route, bool) {
		if !isIPRoute(m) || !keep(m) {
			return nil, false
		}
		return slices.Clone(m), true
	})
	routes := make([]Route, len(messages))
	for i, m := range messages {
		routes[i] = s.decodeRoute(m)
	}
	return routes, err
}

// AddRoute adds a route behind any with the same destination, table and metric;
// in IPv6, routes with gateways then become one multipath route. The error
// matches syscall.EEXIST if this very route is there.
func (n *Namespace) AddRoute(r Route) error {
	return wrap("add route", r, n.scope().changeRoute(unix.RTM_NEWROUTE, appendRoute, r))
}

// DeleteRoute removes a route. The error matches syscall.ESRCH if it is not there.
func (n *Namespace) DeleteRoute(r Route) error {
	return wrap("delete route", r, n.scope().changeRoute(unix.RTM_DELROUTE, 0, r))
}

func wrap(verb string, item fmt.Stringer, err error) error {
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, item, err)
	}
	return nil
}

const (
	appendRoute  = unix.NLM_F_CREATE | unix.NLM_F_APPEND
	prependRoute = unix.NLM_F_CREATE
)

func isIPRoute(m []byte) bool {
	return len(m) >= unix.SizeofRtMsg && (m[0] == unix.AF_INET || m[0] == unix.AF_INET6)
}

func (s *scope) decodeRoute(m rtnl.Route) Route {
	r := Route{Destination: m.Dst(), TOS: m[3], Protocol: m[5], Scope: m[6], Type: m.Type()}
	var tuning, extra rtnl.Attrs
	for kind, v := range m.Attrs().All {
		switch kind {
		case unix.RTA_DST, unix.RTA_OIF, unix.RTA_MULTIPATH, unix.RTA_GATEWAY, unix.RTA_VIA,
			unix.RTA_FLOW, unix.RTA_ENCAP, unix.RTA_ENCAP_TYPE, unix.RTA_PAD:
		case unix.RTA_SRC:
			r.From = rtnl.Prefix(m[0], v, m[2])
		case unix.RTA_PREFSRC:
			r.Source = rtnl.Addr(v)
		case unix.RTA_TABLE:
			r.Table = rtnl.U32(v)
		case unix.RTA_PRIORITY:
			r.Metric = rtnl.U32(v)
		case unix.RTA_PREF:
			r.Preference = rtnl.U8(v)
		case rtnl.RTANexthopID:
			r.NexthopID = rtnl.U32(v)
		case unix.RTA_CACHEINFO:
			// In hundredths of a second, and negative once it has passed.
			if ticks := int32(rtnl.U32(v[min(8, len(v)):])); ticks != 0 {
				r.Expires = uint32(max(ticks/100, 1))
			}
		case unix.RTA_METRICS:
			for metric, value := range rtnl.Attrs(v).All {
				switch metric {
				case unix.RTAX_MTU:
					r.MTU = rtnl.U32(value)
				case unix.RTAX_ADVMSS:
					r.AdvMSS = rtnl.U32(value)
				default:
					tuning = tuning.Put(metric, value)
				}
			}
		default:
			extra = extra.Put(kind, v)
		}
	}
	r.Tuning, r.Extra = raw(tuning), raw(extra)
	if r.NexthopID == 0 {
		for p := range m.Paths() {
			r.Paths = append(r.Paths, s.decodePath(p))
		}
	}
	return r
}

func (s *scope) decodePath(p rtnl.Path) Path {
	path := Path{Link: s.nameOf(p.Link), OnLink: p.Flags&unix.RTNH_F_ONLINK != 0, Weight: p.Weight}
	if p.Flags&unix.RTNH_F_DEAD != 0 && path.Link != s.self {
		link, err := s.nl.LinkByName(path.Link)
		path.Down = err != nil || !link.Up()
	}
	var extra rtnl.Attrs
	for kind, v := range p.Attrs.All {
		switch kind {
		case unix.RTA_GATEWAY:
			path.Gateway = rtnl.Addr(v)
		case unix.RTA_VIA:
			path.Gateway = rtnl.Addr(v[min(2, len(v)):])
		case unix.RTA_FLOW, unix.RTA_ENCAP, unix.RTA_ENCAP_TYPE:
			extra = extra.Put(kind, v)
		}
	}
	path.Extra = raw(extra)
	return path
}

func (s *scope) changeRoute(kind, flags uint16, r Route) error {
	if !r.Destination.IsValid() {
		return unix.EINVAL
	}
	family := rtnl.Family(r.Destination.Addr())
	paths, pathFlags, err := s.encodePaths(family, r.Paths)
	if err != nil {
		return err
	}
	m := rtnl.Attrs{family, uint8(r.Destination.Bits()), uint8(max(r.From.Bits(), 0)), r.TOS, 0, r.Protocol, r.Scope, r.Type}
	m = append(m, rtnl.Words(pathFlags)...).
		PutAddr(unix.RTA_DST, r.Destination.Addr()).PutAddr(unix.RTA_SRC, r.From.Addr()).PutAddr(unix.RTA_PREFSRC, r.Source).
		PutU32(unix.RTA_TABLE, r.Table).PutU32(unix.RTA_PRIORITY, r.Metric)
	if r.Preference != 0 {
		m = m.PutU8(unix.RTA_PREF, r.Preference)
	}
	m = putNonZero(putNonZero(m, rtnl.RTANexthopID, r.NexthopID), unix.RTA_EXPIRES, r.Expires)
	if metrics := putNonZero(putNonZero(r.Tuning.attrs(), unix.RTAX_MTU, r.MTU), unix.RTAX_ADVMSS, r.AdvMSS); len(metrics) > 0 {
		m = m.Put(unix.RTA_METRICS, metrics)
	}
	return s.nl.Do(kind, flags, slices.Concat(m, paths, r.Extra.attrs()))
}

func putNonZero(m rtnl.Attrs, kind uint16, v uint32) rtnl.Attrs {
	if v == 0 {
		return m
	}
	return m.PutU32(kind, v)
}

// encodePaths returns a route's path attributes, and the flags of a lone path.
func (s *scope) encodePaths(family uint8, paths []Path) (rtnl.Attrs, uint32, error) {
	var multipath rtnl.Attrs
	for _, p := range paths {
		index, err := s.indexOf(p.Link)
		if err != nil {
			return nil, 0, err
		}
		attrs := p.Extra.attrs()
		if p.Gateway.IsValid() && rtnl.Family(p.Gateway) != family {
			attrs = attrs.Put(unix.RTA_VIA, append(binary.NativeEndian.AppendUint16(nil, uint16(rtnl.Family(p.Gateway))), p.Gateway.AsSlice()...))
		} else {
			attrs = attrs.PutAddr(unix.RTA_GATEWAY, p.Gateway)
		}
		if len(paths) == 1 {
			return attrs.PutU32(unix.RTA_OIF, uint32(index)), uint32(p.flags()), nil
		}
		multipath = binary.NativeEndian.AppendUint16(multipath, uint16(unix.SizeofRtNexthop+len(attrs)))
		multipath = slices.Concat(multipath, rtnl.Attrs{p.flags(), uint8(max(p.Weight, 1) - 1)}, rtnl.Words(uint32(index)), attrs)
	}
	if multipath == nil {
		return nil, 0, nil
	}
	return rtnl.Attrs{}.Put(unix.RTA_MULTIPATH, multipath), 0, nil
}

func (p Path) flags() uint8 {
	if p.OnLink {
		return unix.RTNH_F_ONLINK
	}
	return 0
}
