package nic_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	fixture "github.com/niclend/niclend/internal/testutil/sysfsfixture"
	"github.com/niclend/niclend/nic"
)

func TestProtection(t *testing.T) {
	const (
		uplink = "it carries the node's default route"
		viaA   = "route add default via 192.0.2.1 "
		viaB   = "route append default via 198.51.100.1 "
		both   = "route add default nexthop via 192.0.2.1 dev a nexthop via 198.51.100.1 dev b"
		hops   = "nexthop add id 1 via 192.0.2.1 dev a; nexthop add id 2 via 198.51.100.1 dev b; "
		terse  = "sysctl ipv4/nexthop_compat_mode=0; "
		viaA6  = "-6 route add default via 2001:db8:a::1 "
		viaB6  = "-6 route append default via 2001:db8:b::1 "
		child  = "link add m0 link a type macvlan mode bridge; link set m0 up; addr add 198.18.0.10/24 dev m0; "
	)
	type reasons = map[string]string
	for _, c := range []struct {
		name, script, unplug, address string
		want                          reasons
	}{
		{name: "no default route"},
		{name: "one path", script: viaA, want: reasons{"a": uplink}},
		{name: "a backup", script: viaA + "metric 200; " + viaB + "metric 100", want: reasons{"b": uplink}},
		{name: "equal metrics", script: viaA + "; " + viaB},
		{name: "multipath", script: both},
		{name: "multipath on one NIC", script: "route add default nexthop via 192.0.2.1 dev a nexthop via 192.0.2.2 dev a", want: reasons{"a": uplink}},
		{name: "a dead path", script: both + "; link set b down", want: reasons{"a": uplink}},
		{name: "a path without carrier", script: both, unplug: "a", want: reasons{"b": uplink}},
		{name: "the only path without carrier", script: viaA, unplug: "a", want: reasons{"a": uplink}},
		{name: "failed over", script: "sysctl ipv4/conf/a/ignore_routes_with_linkdown=1; " + viaA + "; " + viaB + "metric 9", unplug: "a", want: reasons{"a": uplink, "b": uplink}},
		{name: "another table", script: viaA + "table 1278"},
		{name: "behind longer prefixes", script: "route add 0.0.0.0/1 via 198.51.100.1; route add 0.0.0.0/8 dev b; " + viaA, want: reasons{"a": uplink}},
		{name: "blackhole", script: "route add blackhole default; " + viaA + "metric 9", want: reasons{"a": uplink}},
		{name: "nexthop", script: hops + "route add default nhid 2", want: reasons{"b": uplink}},
		{name: "nexthop without compatibility", script: terse + hops + "route add default nhid 2", want: reasons{"b": uplink}},
		{name: "nexthop group", script: terse + hops + "nexthop add id 3 group 1/2; route add default nhid 3"},
		{name: "shrunken group", script: terse + hops + "nexthop add id 3 group 1/2; route add default nhid 3; link set b down", want: reasons{"a": uplink}},
		{name: "source", script: viaA + "src 198.51.100.10", want: reasons{"a": uplink, "b": "it has 198.51.100.10, the source address of the node's default route"}},
		{name: "IPv4 before IPv6", script: viaA + "; " + viaB6, want: reasons{"a": uplink}},
		{name: "IPv6", script: viaA6 + "metric 50; " + viaB6 + "metric 60", want: reasons{"a": uplink}},
		{name: "IPv6 multipath", script: viaA6 + "; " + viaB6},
		{name: "IPv6 equal metrics", script: "-6 route add default dev a; -6 route append default dev b"},
		{name: "IPv6 without carrier", script: viaA6 + "; " + viaB6, unplug: "b", want: reasons{"a": uplink}},
		{name: "IPv6 behind longer prefixes", script: viaA6 + "; -6 route add unreachable 8000::/1", want: reasons{"a": uplink}},
		{name: "IPv6 nexthop", script: terse + "-6 nexthop add id 1 via 2001:db8:b::1 dev b; -6 route add default nhid 1", want: reasons{"b": uplink}},
		{name: "address", address: "::ffff:198.51.100.10", want: reasons{"b": "it has the protected address 198.51.100.10"}},
		{name: "child", script: child, want: reasons{"a": "it is the parent of macvlan m0"}},
		{name: "child's address", script: child, address: "198.18.0.10", want: reasons{
			"a": "it carries m0, which has the protected address 198.18.0.10", "m0": "it has the protected address 198.18.0.10"}},
		{name: "child's route", script: child + "route add default via 198.18.0.1", want: reasons{"a": uplink + ", through m0", "m0": uplink}},
		{name: "paths on one parent", script: child + "route add default nexthop via 198.18.0.1 dev m0 nexthop via 192.0.2.1 dev a", want: reasons{"a": uplink + ", through m0"}},
		{name: "veth peers", script: "link add v0 type veth peer name v1"},
		{name: "bridge member", script: "link add br0 type bridge; link set b master br0", want: reasons{"b": "it is a member of bridge br0"}},
		{name: "bridge's route", script: "link add br0 up type bridge; link set b master br0; route add default dev br0", want: reasons{"b": uplink + ", through br0", "br0": uplink}},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := newNode(t)
			n.NIC("a", "192.0.2.10/24", "")
			n.NIC("b", "198.51.100.10/24", "")
			n.Host.IP(t, "route del default; addr add 2001:db8:a::10/64 dev a; addr add 2001:db8:b::10/64 dev b")
			n.Host.IP(t, c.script)
			if c.unplug != "" {
				n.Switch.IP(t, "link set sw-"+c.unplug+" down")
			}
			if c.address != "" {
				n.opts.ProtectedAddresses = []netip.Addr{netip.MustParseAddr(c.address)}
			}
			// Carrier spreads to bridges and children in the background.
			netlab.Eventually(t, func() error {
				devices, err := nic.List(t.Context(), n.opts)
				for _, d := range devices {
					if d.Protected != c.want[d.ID] {
						return fmt.Errorf("%s is protected for %q, want %q", d.ID, d.Protected, c.want[d.ID])
					}
					if c.want[d.ID] != "" && d.Carrier == (d.ID == c.unplug) {
						return fmt.Errorf("%s has carrier %v", d.ID, d.Carrier)
					}
				}
				return err
			})
			for _, name := range []string{"a", "b"} {
				same(t, "Find "+name, c.want[name], n.find(t, nic.Selector{Name: name}).Protected)
			}
		})
	}
}

func TestParentOfSubfunctionIsProtected(t *testing.T) {
	n := newNode(t, "pf0")
	n.fs.RootComplex("0000:00", 0).NIC("0000:00:03.0", fixture.ConnectX6).Link("pf0").Subfunction("mlx5_core.sf.2", 1)
	same(t, "reason", "it has subfunctions (1)", n.find(t, nic.Selector{Name: "pf0"}).Protected)
}

// Find stops reading at the first route that is not to 0.0.0.0.
func TestDefaultRouteAmongMany(t *testing.T) {
	n := newNode(t)
	addRoutes(t, n, 2000)
	same(t, "reason", "it carries the node's default route", n.find(t, nic.Selector{Name: "mgmt0"}).Protected)
}

func addRoutes(t testing.TB, n *node, count int) {
	var script strings.Builder
	for i := range count {
		fmt.Fprintf(&script, "route add 198.%d.%d.%d/32 via 203.0.113.1\n", 18+i>>16, i>>8&255, i&255)
	}
	n.Host.IP(t, script.String())
}
