package firewall_test

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/wiretest"
)

const denyAll = `policy: {ingress: {}, egress: {}}`

func TestIngress(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	// Egress is shut too, so neighbour discovery and replies have to pass by themselves.
	l.apply(`
policy:
  egress: {}
  ingress:
    allow:
    - peers: [{cidr: 192.0.2.0/24, except: [192.0.2.128/25]}, {cidr: "2001:db8:1::/64", except: ["2001:db8:1::200"]}]
      ports: [{port: 80}, {protocol: UDP, port: 83}]
    - interfaces: [eth0]
      ports: [{port: 81, endPort: 82}]`)
	l.open(l.rail, "192.0.2.2:80", "[2001:db8:1::2]:80")
	l.shut(l.rail, "192.0.2.2:81", "[2001:db8:1::2]:81", "192.0.2.2:83", "192.0.2.200>192.0.2.2:80", "2001:db8:1::200>[2001:db8:1::2]:80")
	l.open(l.node, "198.51.100.2:81", "198.51.100.2:82", "[2001:db8:e::2]:82")
	l.shut(l.node, "198.51.100.2:80", "198.51.100.2:83", "[2001:db8:e::2]:80", "[2001:db8:e::2]:83")
	l.open(l.pod, "127.0.0.1:83", "[::1]:83", "192.0.2.2:83")
}

func TestEgress(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.apply(`
policy:
  ingress: {}
  egress:
    allow:
    - interfaces: [net*, other]
      peers: [{cidr: 0.0.0.0/0, except: [192.0.2.200]}, {cidr: "2001:db8:1::1"}]
      ports: [{port: 80}, {port: 82}]
    - peers: [{cidr: "::/0", except: ["2001:db8:1::/48"]}]
      ports: [{protocol: TCP}]`)
	l.open(l.pod, "192.0.2.1:80", "192.0.2.1:82", "[2001:db8:1::1]:80", "[2001:db8:e::1]:83")
	l.shut(l.pod, "192.0.2.1:81", "192.0.2.200:80", "[2001:db8:1::200]:80", "[2001:db8:1::1]:81", "198.51.100.1:80")
}

func TestProfilesAddUpByInterface(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	railOnly := `policy: {ingress: {interfaces: [net1], allow: [{ports: [{port: 80}]}]}}`
	l.apply(railOnly, `policy: {ingress: {interfaces: [net, eth]}}`)
	l.open(l.node, "198.51.100.2:81")
	l.open(l.pod, "192.0.2.1:81")
	l.shut(l.rail, "192.0.2.2:81")

	l.apply(`policy: {ingress: {}}`, railOnly, `policy: {ingress: {allow: [{ports: [{port: 81}]}]}}`)
	l.open(l.rail, "192.0.2.2:80", "192.0.2.2:81")
	l.shut(l.rail, "192.0.2.2:82")
	l.open(l.node, "198.51.100.2:81")
	l.shut(l.node, "198.51.100.2:80")

	l.apply(denyAll, `policy: {ingress: {allow: [{}]}}`)
	l.open(l.rail, "192.0.2.2:82")
}

func TestNodePassesOnThePrimaryInterfaceOnly(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.rail.IP(t, "addr add 198.51.100.200/32 dev lo; addr add 2001:db8:e::200/128 dev lo nodad")
	l.pod.IP(t, "sysctl ipv4/conf/all/rp_filter=0; sysctl ipv4/conf/net1/rp_filter=0")
	for network, pair := range map[string][2]string{"udp4": {"198.51.100.200:0", "192.0.2.2:53"}, "udp6": {"[2001:db8:e::200]:0", "[2001:db8:1::2]:53"}} {
		server, client := l.packets(l.pod, network, ":53"), l.packets(l.rail, network, pair[0])
		for _, step := range []struct {
			specs []string
			limit time.Duration
			want  int
		}{{nil, wiretest.Patience, 1}, {[]string{denyAll}, wiretest.Silence, -1}} {
			l.apply(step.specs...)
			_, err := client.WriteTo([]byte{0}, udp(pair[1]))
			must(t, err)
			if got := receive(server, step.limit); got != step.want {
				t.Errorf("%s from the node's address over net1, with %q: received %d, want %d", network, step.specs, got, step.want)
			}
		}
	}
	l.open(l.node, "198.51.100.200>198.51.100.2:80", "2001:db8:e::200>[2001:db8:e::2]:80")
	l.shut(l.node, "198.51.100.2:80", "[2001:db8:e::2]:80")
	l.shut(l.pod, "198.51.100.200:80")
}

func TestLateInterface(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.apply(`policy: {ingress: {interfaces: [net2], allow: [{ports: [{port: 80}]}]}}`)
	l.cable("net2", l.rail, "203.0.113", "2001:db8:2")
	l.open(l.rail, "203.0.113.2:80", "[2001:db8:2::2]:80")
	l.shut(l.rail, "203.0.113.2:81", "[2001:db8:2::2]:81")
}

func TestFragments(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.apply(`policy: {ingress: {allow: [{ports: [{protocol: UDP, port: 53}]}]}, egress: {}}`)
	const size = 9000
	for network, pod := range map[string]string{"udp4": "192.0.2.2", "udp6": "[2001:db8:1::2]"} {
		allowed, denied, client := l.packets(l.pod, network, ":53"), l.packets(l.pod, network, ":54"), l.packets(l.rail, network, ":5300")
		for _, port := range []string{":54", ":53"} {
			_, err := client.WriteTo(make([]byte, size), udp(pod+port))
			must(t, err)
		}
		if in, out := receive(allowed, wiretest.Patience), receive(denied, wiretest.Silence); in != size || out != -1 {
			t.Errorf("%s: the allowed port received %d and the denied one %d", network, in, out)
		}
	}
}

func TestICMP(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for network, c := range map[string]struct {
		pod  string
		echo []byte
	}{
		"ip4:1":  {"192.0.2.2", []byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0}},
		"ip6:58": {"2001:db8:1::2", []byte{128, 0, 0, 0, 0, 0, 0, 0}},
	} {
		pod := &net.IPAddr{IP: net.ParseIP(c.pod)}
		conn := l.packets(l.rail, network, "")
		answered := func(limit time.Duration) bool {
			_, err := conn.WriteTo(c.echo, pod)
			must(t, err)
			must(t, conn.SetReadDeadline(time.Now().Add(limit)))
			for packet := make([]byte, 1500); ; {
				if _, _, err := conn.ReadFrom(packet); err != nil {
					return false
				} else if packet[0] == 0 || packet[0] == 129 {
					return true
				}
			}
		}
		if l.apply(denyAll); answered(wiretest.Silence) {
			t.Errorf("%s: a denied ping was answered", network)
		}
		if l.apply(`policy: {ingress: {allow: [{ports: [{protocol: ICMP}]}]}, egress: {}}`); !answered(wiretest.Patience) {
			t.Errorf("%s: an allowed ping was not answered", network)
		}
	}
}

// A listener that does not answer queries loses its groups at a snooping switch.
func TestMulticastListenerAnswers(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.apply(denyAll)
	conn := l.packets(l.rail, "ip6:58", "")
	link := l.rail.Link(t, "net1").Index
	raw, err := conn.(*net.IPConn).SyscallConn()
	must(t, err)
	group := net.ParseIP("ff02::1:ff00:2") // solicited-node, of the pod's address
	must(t, raw.Control(func(fd uintptr) {
		must(t, unix.SetsockoptIPv6Mreq(int(fd), unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: [16]byte(group), Interface: uint32(link)}))
		must(t, unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0))
		must(t, unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, link))
		const routerAlert = "\x00\x00\x05\x02\x00\x00\x01\x00"
		must(t, unix.SetsockoptString(int(fd), unix.IPPROTO_IPV6, unix.IPV6_HOPOPTS, routerAlert))
	}))
	// Only a version 1 query makes the pod send version 1 reports.
	const query, report = 130, 131
	netlab.Eventually(t, func() error {
		if _, err := conn.WriteTo(append([]byte{query, 0, 0, 0, 0, 1, 0, 0}, group...), &net.IPAddr{IP: group}); err != nil {
			return err
		}
		must(t, conn.SetReadDeadline(time.Now().Add(wiretest.Silence)))
		for packet := make([]byte, 1500); ; {
			if _, _, err := conn.ReadFrom(packet); err != nil || packet[0] == report {
				return err
			}
		}
	})
}

func TestPathMTU(t *testing.T) {
	t.Parallel()
	t.Run("as client", func(t *testing.T) { testPathMTU(t, true) })
	t.Run("as server", func(t *testing.T) { testPathMTU(t, false) })
}

func testPathMTU(t *testing.T, client bool) {
	l := newLab(t)
	// The far end takes large segments, but the router's way to it is narrow.
	far := netlab.NewNS(t)
	l.rail.IP(t, "link add name wan type veth peer name wan netns "+far.Path+`; link set wan up
		addr add 203.0.113.1/32 dev wan; addr add 2001:db8:f::1/128 dev wan nodad
		route add 203.0.113.2/32 dev wan mtu lock 1300; route add 2001:db8:f::2/128 dev wan mtu lock 1300
		sysctl ipv4/ip_forward=1; sysctl ipv6/conf/all/forwarding=1`)
	far.IP(t, `link set wan up; addr add 203.0.113.2/24 dev wan; addr add 2001:db8:f::2/64 dev wan nodad
		route add default via 203.0.113.1; route add ::/0 via 2001:db8:f::1`)
	l.pod.IP(t, "route add default via 192.0.2.1; route add ::/0 via 2001:db8:1::1")
	wiretest.Serve(t, far, 80)
	l.apply(`policy: {ingress: {allow: [{ports: [{port: 80}]}]}, egress: {allow: [{ports: [{port: 80}]}]}}`)
	from, targets := far, []string{"192.0.2.2:80", "[2001:db8:1::2]:80"}
	if client {
		from, targets = l.pod, []string{"203.0.113.2:80", "[2001:db8:f::2]:80"}
	}
	for _, to := range targets {
		conn, _, err := wiretest.Dial(from, to, wiretest.Patience)
		must(t, err)
		must(t, echo(conn, 8000, wiretest.Patience))
		must(t, conn.Close())
	}
}

func echo(conn net.Conn, size int, limit time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(limit))
	if _, err := conn.Write(make([]byte, size)); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, make([]byte, size)); err != nil {
		return fmt.Errorf("echo from %s: %w", conn.RemoteAddr(), err)
	}
	return nil
}

func TestForwardedTrafficMeetsBothDirections(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.pod.IP(t, "sysctl ipv4/ip_forward=1")
	l.rail.IP(t, "route add default via 192.0.2.2")
	l.node.IP(t, "route add default via 198.51.100.2")
	l.apply(`policy: {ingress: {allow: [{ports: [{port: 80}, {port: 81}]}]}, egress: {allow: [{ports: [{port: 80}, {port: 82}]}]}}`)
	l.open(l.rail, "198.51.100.1:80")
	l.shut(l.rail, "198.51.100.1:81", "198.51.100.1:82")
}

func TestEditEndsOnlyRevokedConnections(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.apply(`policy: {ingress: {allow: [{ports: [{port: 80}, {port: 81}]}]}, egress: {allow: [{ports: [{port: 80}, {port: 81}]}]}}`)
	var kept, revoked []net.Conn
	for from, host := range map[*netlab.NS]string{l.rail: "192.0.2.2", l.pod: "[2001:db8:1::1]"} {
		for port, list := range map[string]*[]net.Conn{":80": &kept, ":81": &revoked} {
			conn, _, err := wiretest.Dial(from, host+port, wiretest.Patience)
			must(t, err)
			defer conn.Close()
			*list = append(*list, conn)
		}
	}
	l.apply(`policy: {ingress: {allow: [{ports: [{port: 80}]}]}, egress: {allow: [{ports: [{port: 80}]}]}}`)
	for _, conn := range kept {
		must(t, echo(conn, 10, wiretest.Patience))
	}
	for _, conn := range revoked {
		if echo(conn, 10, wiretest.Silence) == nil {
			t.Errorf("the connection to %s outlived its rule", conn.RemoteAddr())
		}
	}
}
