package netnsmove_test

import (
	"testing"

	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestSetRouting(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.Host.IP(t, "addr add 2001:db8::10/64 dev nic0; route add 2001:db8:1::/48 via 2001:db8::1")
	n.lend(n.request("nic0"))
	via := func(link, dst, gateway string, table, mtu int) netnsmove.InterfaceRoute {
		return netnsmove.InterfaceRoute{Interface: link, Route: netnsmove.Route{Destination: dst, Gateway: gateway, Table: table, MTU: mtu}}
	}
	set := func(r netnsmove.Routing) error { return n.SetRouting(t.Context(), n.pod.Path, r) }
	narrow, wide := netnsmove.Rule{Source: "100.64.0.2", Destination: "198.19.0.0/16", Table: 7}, netnsmove.Rule{Destination: "198.19.0.0/16", Table: 7}
	first := netnsmove.Routing{
		Routes: []netnsmove.InterfaceRoute{
			via("net1", "198.18.0.0/16", "192.0.2.1", 0, 0), via("net1", "0.0.0.0/0", "192.0.2.1", 7, 0),
			via("net1", "2001:db8:1::/48", "2001:db8::2", 0, 0), via("net1", "2001:db8:2::/48", "2001:db8::2", 0, 0),
		},
		Rules: []netnsmove.Rule{narrow, wide},
	}
	second := netnsmove.Routing{
		Routes: []netnsmove.InterfaceRoute{via("net1", "198.18.0.0/16", "192.0.2.1", 0, 1300), first.Routes[1], via("net1", "2001:db8:2::/48", "2001:db8::2", 0, 1300)},
		Rules:  []netnsmove.Rule{narrow},
	}
	empty := oracle.Remember(t, n.pod.Path)
	must(t, set(second))
	onlySecond := oracle.Remember(t, n.pod.Path)
	must(t, set(first))
	n.expectRoute(n.pod, "198.18.0.1", "", "net1")
	n.expectRoute(n.pod, "198.19.0.1", "", "net1")
	withFirst := oracle.Remember(t, n.pod.Path)
	must(t, set(first))
	withFirst.Expect(t)

	expectError(t, set(netnsmove.Routing{Routes: append(second.Routes, via("net1", "198.51.100.0/24", "198.51.100.1", 0, 0))}), nil, "198.51.100.0/24")
	withFirst.Expect(t)
	late := second
	late.Routes = append(late.Routes, via("net9", "198.51.100.0/24", "", 0, 0))
	expectError(t, set(late), nic.ErrNotFound, "net9")
	onlySecond.Expect(t)
	must(t, set(netnsmove.Routing{}))
	empty.Expect(t)
	expectError(t, n.SetRouting(t.Context(), n.Host.Path, first), netnsmove.ErrInvalid, "host's own")
}
