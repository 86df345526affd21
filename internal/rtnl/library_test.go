package rtnl_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/ipstate"
)

// Each kind of state stays raw because vishvananda/netlink reads two different hosts
// alike, and so could not restore both. If a case fails, the library has caught up.
func TestWhatTheLibraryCannotTellApart(t *testing.T) {
	links := func(l netlink.Link) (any, error) {
		link, err := netlink.LinkByIndex(l.Attrs().Index)
		if err == nil {
			link.Attrs().Statistics = nil
		}
		return link, err
	}
	addresses := func(l netlink.Link) (any, error) { return netlink.AddrList(l, netlink.FAMILY_V4) }
	routes := func(l netlink.Link) (any, error) { return netlink.RouteList(l, netlink.FAMILY_ALL) }
	rules := func(netlink.Link) (any, error) { return netlink.RuleList(netlink.FAMILY_V4) }
	qdiscs := func(l netlink.Link) (any, error) {
		all, err := netlink.QdiscList(l)
		for _, q := range all {
			q.Attrs().Statistics = nil
		}
		return all, err
	}
	for name, c := range map[string]struct {
		first, second string
		read          func(netlink.Link) (any, error)
	}{
		"a link's mode": {"", "link set nic0 mode dormant", links},
		"an address's metric": {
			"addr add 198.51.100.9/32 dev nic0", "addr del 198.51.100.9/32 dev nic0; addr add 198.51.100.9/32 dev nic0 metric 9", addresses,
		},
		"a route's nexthop object": {
			"route add 198.18.0.0/16 via 192.0.2.1", "nexthop add id 7 via 192.0.2.1 dev nic0; route replace 198.18.0.0/16 nhid 7", routes,
		},
		"an IPv6 route's preference": {
			"route add 2001:db8::/48 via fe80::1 dev nic0", "route replace 2001:db8::/48 via fe80::1 dev nic0 pref high", routes,
		},
		"a rule's action": {
			"rule add from 192.0.2.10 blackhole pref 5", "rule del pref 5; rule add from 192.0.2.10 prohibit pref 5", rules,
		},
		"a qdisc's options": {
			"qdisc add dev nic0 root handle 1: pfifo limit 9", "qdisc replace dev nic0 root handle 1: pfifo limit 99", qdiscs,
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig, _, nic0 := newHost(t)
			host, err := ipstate.Open(rig.Host.Path)
			must(t, err)
			defer host.Close()
			read := func(script string) (inLibrary any, state *ipstate.State) {
				rig.Host.IP(t, script)
				oracle.Remember(t, rig.Host.Path) // lets the kernel settle
				state, captureErr := host.Capture("nic0")
				must(t, errors.Join(captureErr, netlab.Enter(rig.Host.Path, func() (err error) {
					inLibrary, err = c.read(nic0)
					return err
				})))
				return inLibrary, state
			}
			libraryBefore, before := read(c.first)
			libraryAfter, after := read(c.second)
			if !reflect.DeepEqual(libraryBefore, libraryAfter) {
				t.Errorf("the library now tells them apart:\n%+v\n%+v", libraryBefore, libraryAfter)
			}
			if len(ipstate.Diff(before, after)) == 0 {
				t.Error("a capture does not tell them apart either")
			}
		})
	}
}
