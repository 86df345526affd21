package netlab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Reach makes a TCP connection from srcAddr in one namespace to dstAddr in
// another, which takes packets both ways. With srcAddr empty the kernel
// chooses. Where packets vanish silently it gives up after five seconds.
func Reach(from *NS, srcAddr string, to *NS, dstAddr string) error {
	if _, err := netip.ParseAddr(dstAddr); err != nil {
		return err
	}
	dialer := net.Dialer{Timeout: 5 * time.Second}
	if srcAddr != "" {
		source, err := netip.ParseAddr(srcAddr)
		if err != nil {
			return err
		}
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))
	}
	listener, err := in(to, func() (*net.TCPListener, error) {
		return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(dstAddr), 0)))
	})
	if err != nil {
		return err
	}
	defer listener.Close()
	client, err := in(from, func() (net.Conn, error) { return dialer.Dial("tcp", listener.Addr().String()) })
	if err != nil {
		return err
	}
	defer client.Close()
	if err := listener.SetDeadline(time.Now().Add(dialer.Timeout)); err != nil {
		return err
	}
	server, err := listener.AcceptTCP()
	if err != nil {
		return err
	}
	// A reset leaves no closing socket behind to keep a namespace alive.
	return errors.Join(server.SetLinger(0), server.Close())
}

// Frame is an Ethernet frame.
type Frame []byte

// Source returns the sender's MAC address.
func (f Frame) Source() net.HardwareAddr { return net.HardwareAddr(f[6:12]) }

// Announces returns the address that a gratuitous ARP or an unsolicited
// neighbour advertisement announces, and "" for any other frame.
func (f Frame) Announces() string {
	const advertisement, solicited = 136, 0x40
	switch kind, p := binary.BigEndian.Uint16(f[12:]), f[14:]; {
	case kind == unix.ETH_P_ARP && len(p) >= 28 && [4]byte(p[14:]) == [4]byte(p[24:]):
		return netip.AddrFrom4([4]byte(p[14:])).String()
	case kind == unix.ETH_P_IPV6 && len(p) >= 64 && p[6] == unix.IPPROTO_ICMPV6 && p[40] == advertisement && p[44]&solicited == 0:
		return netip.AddrFrom16([16]byte(p[48:])).String()
	}
	return ""
}

// Tap records the frames that arrive on a link. It is not safe to share.
type Tap struct {
	fd     int
	frames []Frame
}

// Tap starts recording on a link that is up. It holds the namespace until the
// test ends.
func (ns *NS) Tap(t testing.TB, name string) *Tap {
	t.Helper()
	must(t, ns.Do(func() error { _, err := netlink.LinkByName(name); return err }))
	fd, err := in(ns, func() (int, error) {
		return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	})
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	must(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: nl.Swap16(unix.ETH_P_ALL), Ifindex: ns.Link(t, name).Index}))
	return &Tap{fd: fd}
}

// Frames returns all that has arrived so far.
func (tap *Tap) Frames(t testing.TB) []Frame {
	t.Helper()
	buffer := make([]byte, 1<<16)
	for {
		n, from, err := unix.Recvfrom(tap.fd, buffer, 0)
		if errors.Is(err, unix.EAGAIN) {
			return tap.frames
		}
		must(t, err)
		if link, ok := from.(*unix.SockaddrLinklayer); ok && link.Pkttype != unix.PACKET_OUTGOING && n >= 14 {
			tap.frames = append(tap.frames, append(Frame(nil), buffer[:n]...))
		}
	}
}

// WaitAnnounced waits for a frame that announces addr, and returns it.
func (tap *Tap) WaitAnnounced(t testing.TB, addr string) Frame {
	t.Helper()
	var found Frame
	Eventually(t, func() error {
		for _, found = range tap.Frames(t) {
			if found.Announces() == addr {
				return nil
			}
		}
		return fmt.Errorf("none of %d frames announces %s", len(tap.frames), addr)
	})
	return found
}
