package netlab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// patience bounds waits for what should happen, on a slow and busy machine.
const patience = 20 * time.Second

// Eventually polls check until it returns nil, and fails the test with its
// last error if that takes too long.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	must(t, poll(patience, check))
}

func poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// Link returns the link with that name or altname, or nil if there is none.
func (ns *NS) Link(t testing.TB, name string) *netlink.LinkAttrs {
	t.Helper()
	link, err := in(ns, func() (netlink.Link, error) { return netlink.LinkByName(name) })
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil
	}
	must(t, err)
	return link.Attrs()
}

// HasLink reports whether a link has that name or altname.
func (ns *NS) HasLink(t testing.TB, name string) bool {
	t.Helper()
	return ns.Link(t, name) != nil
}

// WaitUp waits until the link is operationally up, which follows its carrier.
func (ns *NS) WaitUp(t testing.TB, name string) {
	t.Helper()
	Eventually(t, func() error {
		if link := ns.Link(t, name); link == nil || link.RawFlags&unix.IFF_RUNNING == 0 {
			return fmt.Errorf("link %s is not up in %s", name, ns.Path)
		}
		return nil
	})
}

// Addrs returns a link's addresses, such as "192.0.2.10/24", in the kernel's
// order. IPv6 link-local addresses are left out.
func (ns *NS) Addrs(t testing.TB, name string) []string {
	t.Helper()
	addrs, err := in(ns, func() ([]netlink.Addr, error) {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return nil, fmt.Errorf("link %q: %w", name, err)
		}
		for {
			addrs, err := netlink.AddrList(link, netlink.FAMILY_ALL)
			if !errors.Is(err, netlink.ErrDumpInterrupted) {
				return addrs, err
			}
		}
	})
	must(t, err)
	var list []string
	for _, addr := range addrs {
		if addr.IP.To4() != nil || !addr.IP.IsLinkLocalUnicast() {
			list = append(list, addr.IPNet.String())
		}
	}
	return list
}

// RouteGet returns the name of the link by which a packet to dst leaves. from,
// its source address, may be empty.
func (ns *NS) RouteGet(dst, from string) (string, error) {
	to, source := net.ParseIP(dst), net.ParseIP(from)
	if to == nil || (source == nil && from != "") {
		return "", fmt.Errorf("route get %q from %q: not an address", dst, from)
	}
	return in(ns, func() (string, error) {
		routes, err := netlink.RouteGetWithOptions(to, &netlink.RouteGetOptions{SrcAddr: source})
		if err != nil {
			return "", fmt.Errorf("route get %q from %q: %w", dst, from, err)
		}
		link, err := netlink.LinkByIndex(routes[0].LinkIndex)
		if err != nil {
			return "", err
		}
		return link.Attrs().Name, nil
	})
}

// Sysctl reads a key below /proc/sys/net, such as "ipv4/conf/nic0/rp_filter".
func (ns *NS) Sysctl(t testing.TB, key string) string {
	t.Helper()
	value, err := in(ns, func() ([]byte, error) { return os.ReadFile(sysctlPath(key)) })
	must(t, err)
	return strings.TrimSpace(string(value))
}
