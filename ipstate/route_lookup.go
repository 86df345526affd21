package ipstate

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// lookUp returns the route that the kernel would use to an IPv4 address.
func (s *scope) lookUp(addr netip.Addr) (Route, bool) {
	request := header(unix.SizeofRtMsg, unix.AF_INET)
	request[1] = uint8(addr.BitLen())
	binary.NativeEndian.PutUint32(request[8:], unix.RTM_F_FIB_MATCH|unix.RTM_F_LOOKUP_TABLE)
	m, err := s.nl.Get(unix.RTM_GETROUTE, request.PutAddr(unix.RTA_DST, addr))
	if err != nil || !isIPRoute(m) {
		return Route{}, false
	}
	return s.decodeRoute(m), true
}

// allWin reports whether a few lookups prove that each of the link's IPv4 routes
// is its alone, and comes before any other with the same key.
func (s *scope) allWin(routes []Route) bool {
	const most = 64
	return len(routes) <= most && !s.skipsDeadRoutes() && !slices.ContainsFunc(routes, func(r Route) bool { return !s.wins(r) })
}

func (s *scope) wins(r Route) bool {
	// Among default routes the kernel goes by which gateway answers.
	if len(r.Paths) != 1 || r.Destination.Bits() == 0 {
		return false
	}
	// Parts of the prefix may have routes of their own, so try a quarter at a time.
	first, size := binary.BigEndian.Uint32(r.Destination.Addr().AsSlice()), uint64(1)<<(32-r.Destination.Bits())
	for quarter := range uint64(4) {
		addr := rtnl.Addr(binary.BigEndian.AppendUint32(nil, first+uint32(quarter*size/4+size/8)))
		if used, ok := s.lookUp(addr); ok && used.key() == r.key() {
			return used.identical(r)
		}
	}
	return false
}

// skipsDeadRoutes reports whether a lookup may pass over a route that has no carrier.
func (s *scope) skipsDeadRoutes() bool {
	const headerSize, ignoreRoutesWithLinkdown = 4, 6
	links, err := rtnl.Dump(s.nl, unix.RTM_GETNETCONF, header(headerSize, unix.AF_INET), func(m []byte) (struct{}, bool) {
		return struct{}{}, rtnl.U32(rtnl.Attrs(m[min(headerSize, len(m)):]).Get(ignoreRoutesWithLinkdown)) != 0
	})
	return err != nil || len(links) > 0
}
