package rtnl

import (
	"iter"
	"net/netip"

	"golang.org/x/sys/unix"
)

// RTANexthopID is RTA_NH_ID, which x/sys lacks.
const RTANexthopID = 30

// Route is a route message, read in place so that a big dump allocates nothing.
// It must be at least unix.SizeofRtMsg long.
type Route []byte

// RouteFilter asks for a dump of one family. A table or link index that is not
// zero narrows it in the kernel; a link matches any path of a multipath route.
// Dumping a table that does not exist fails with unix.ENOENT.
func RouteFilter(family uint8, table uint32, link int) Attrs {
	request := make(Attrs, unix.SizeofRtMsg)
	request[0] = family
	if table != 0 {
		request = request.PutU32(unix.RTA_TABLE, table)
	}
	if link != 0 {
		request = request.PutU32(unix.RTA_OIF, uint32(link))
	}
	return request
}

// Attrs returns the attributes.
func (r Route) Attrs() Attrs { return Attrs(r[unix.SizeofRtMsg:]) }

// Type returns the RTN_* type.
func (r Route) Type() uint8 { return r[7] }

// Dst returns the destination.
func (r Route) Dst() netip.Prefix { return Prefix(r[0], r.Attrs().Get(unix.RTA_DST), r[1]) }

// Path is one way out of a route.
type Path struct {
	Link   int
	Flags  uint8 // RTNH_F_*
	Weight int   // zero unless the route is multipath
	Attrs  Attrs // holds the gateway and encapsulation
}

// Paths yields the route's paths. A route through a nexthop object has them
// only while net.ipv4.nexthop_compat_mode is on, as it is by default.
func (r Route) Paths() iter.Seq[Path] {
	return func(yield func(Path) bool) {
		attrs := r.Attrs()
		if oif := attrs.Get(unix.RTA_OIF); oif != nil {
			yield(Path{Link: int(U32(oif)), Flags: uint8(U32(r[8:])), Attrs: attrs})
			return
		}
		for b := attrs.Get(unix.RTA_MULTIPATH); len(b) >= unix.SizeofRtNexthop; {
			size := int(U16(b))
			if size < unix.SizeofRtNexthop || size > len(b) ||
				!yield(Path{Link: int(U32(b[4:])), Flags: b[2], Weight: int(b[3]) + 1, Attrs: b[unix.SizeofRtNexthop:size]}) {
				return
			}
			b = b[min(align(size), len(b)):]
		}
	}
}
