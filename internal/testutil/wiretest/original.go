package wiretest

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Greeting is "port P", with the port that accepted the connection, and then
// " for ADDRESS:PORT" if the connection was redirected from there.
func Greeting(conn *net.TCPConn) string {
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort()
	local = netip.AddrPortFrom(local.Addr().Unmap(), local.Port())
	if original := originalDestination(conn, local.Addr().Is4()); original.IsValid() && original != local {
		return fmt.Sprintf("port %d for %s", local.Port(), original)
	}
	return fmt.Sprint("port ", local.Port())
}

// originalDestination reads SO_ORIGINAL_DST as proxies do. x/sys has no call for
// it, so these borrow those of options whose values are large enough.
func originalDestination(conn *net.TCPConn, ipv4 bool) (original netip.AddrPort) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return original
	}
	_ = raw.Control(func(fd uintptr) {
		if ipv4 {
			if v, err := unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				original = netip.AddrPortFrom(netip.AddrFrom4([4]byte(v.Multiaddr[4:])), binary.BigEndian.Uint16(v.Multiaddr[2:]))
			}
		} else if v, err := unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, v.Addr.Port))
			original = netip.AddrPortFrom(netip.AddrFrom16(v.Addr.Addr), port)
		}
	})
	return original
}
