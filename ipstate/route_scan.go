package ipstate

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// glance is what one pass over a route message shows, without allocating. It is
// all the work done for the many routes that have nothing to do with the link.
type glance struct {
	slot      slot
	source    []byte // valid as long as the message
	nexthopID uint32
	first     int // the link of the first path
	multipath bool
}

// slot is a routeKey in the form that is quickest to fill and compare.
type slot struct {
	destination, from [16]byte
	table, metric     uint32
	header            [4]byte // family, both prefix lengths and TOS
}

func (g *glance) at(m rtnl.Route) {
	*g = glance{}
	g.slot.header = [4]byte(m)
	// Attrs.All costs a third more here, where a host may have a million routes.
	for b := m.Attrs(); len(b) >= 8; {
		size, v := int(binary.NativeEndian.Uint16(b)), binary.NativeEndian.Uint32(b[4:])
		if size < 4 || size > len(b) {
			return
		}
		switch binary.NativeEndian.Uint16(b[2:]) &^ unix.NLA_F_NESTED {
		case unix.RTA_DST:
			copy(g.slot.destination[:], b[4:size])
		case unix.RTA_SRC:
			copy(g.slot.from[:], b[4:size])
		case unix.RTA_TABLE:
			g.slot.table = v
		case unix.RTA_PRIORITY:
			g.slot.metric = v
		case unix.RTA_PREFSRC:
			g.source = b[4:size]
		case rtnl.RTANexthopID:
			g.nexthopID = v
		case unix.RTA_OIF:
			g.first = int(v)
		case unix.RTA_MULTIPATH:
			g.first, g.multipath = int(rtnl.U32(b[8:])), true
		}
		b = b[min((size+3)&^3, len(b)):]
	}
}

func (k routeKey) slot() (p slot) {
	copy(p.destination[:], k.destination.Addr().AsSlice())
	copy(p.from[:], k.from.Addr().AsSlice())
	p.table, p.metric = k.table, k.metric
	p.header = [4]byte{rtnl.Family(k.destination.Addr()), uint8(k.destination.Bits()), uint8(max(k.from.Bits(), 0)), k.tos}
	return p
}

// routeScan picks the routes that need a link.
type routeScan struct {
	family   uint8
	link     int
	sources  map[netip.Addr]bool
	nexthops []Nexthop
	also     func(*glance) bool // picks more, if it is set
}

// foundRoute is a route with all those that have its key, itself included.
type foundRoute struct {
	message rtnl.Route
	table   uint32
	rivals  []rival
}

type rival struct {
	link      int
	nexthopID uint32
}

func (r routeScan) needs(m rtnl.Route, g *glance) bool {
	if g.multipath {
		for p := range m.Paths() {
			if p.Link == r.link {
				return true
			}
		}
	}
	return g.first == r.link || g.source != nil && r.sources[rtnl.Addr(g.source)] ||
		g.nexthopID != 0 && slices.ContainsFunc(r.nexthops, func(n Nexthop) bool { return n.ID == g.nexthopID }) ||
		r.also != nil && r.also(g)
}

// run streams a dump, narrowed to a table and a link unless they are zero. It
// abandons the dump, and with it nl, once stop says so, if that is not nil.
// Routes with one key come in a row, in the order in which they win.
func (r routeScan) run(nl *rtnl.Conn, table uint32, link int, stop func(*glance) bool) (kept []foundRoute, _ error) {
	var (
		g       glance
		current slot
		run     []rival // the routes so far at the current slot
		inRun   int     // where those start in kept
	)
	endRun := func() {
		for ; inRun < len(kept); inRun++ {
			if len(run) > 1 {
				kept[inRun].rivals = slices.Clone(run)
			}
		}
		run = run[:0]
	}
	err := nl.Scan(unix.RTM_GETROUTE, rtnl.RouteFilter(r.family, table, link), func() { kept, run, inRun = nil, nil, 0 }, func(m []byte) bool {
		if !isIPRoute(m) || m[0] != r.family { // a kernel without IPv6 answers with every family
			return true
		}
		if g.at(m); g.slot != current {
			current = g.slot
			endRun()
		}
		if stop != nil && stop(&g) {
			return false
		}
		if run = append(run, rival{g.first, g.nexthopID}); r.needs(m, &g) {
			kept = append(kept, foundRoute{message: slices.Clone(m), table: current.table})
		}
		return true
	})
	if endRun(); table != 0 && errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return kept, err
}

// decodeFound follows the dump, as naming links needs the socket.
func (s *scope) decodeFound(found []foundRoute) []Route {
	routes := make([]Route, len(found))
	for i, f := range found {
		routes[i] = s.decodeRoute(f.message)
		for _, r := range f.rivals {
			other := Route{NexthopID: r.nexthopID}
			if r.nexthopID == 0 && r.link != 0 {
				other.Paths = []Path{{Link: s.nameOf(r.link)}}
			}
			routes[i].Order = append(routes[i].Order, other.via())
		}
	}
	return routes
}
