package rtnl_test

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

func TestMain(m *testing.M) { netlab.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, ns *netlab.NS) (*namespace.Handle, *rtnl.Conn) {
	handle, err := namespace.Open(ns.Path)
	must(t, err)
	t.Cleanup(handle.Close)
	conn, err := rtnl.Dial(handle, unix.NETLINK_ROUTE)
	must(t, err)
	t.Cleanup(conn.Close)
	return handle, conn
}

// newHost has nic0 at 192.0.2.10/24.
func newHost(t *testing.T) (*netlab.Rig, *rtnl.Conn, netlink.Link) {
	rig := netlab.NewRig(t)
	rig.NIC("nic0", "192.0.2.10/24", "")
	_, conn := open(t, rig.Host)
	return rig, conn, rtnl.Indexed(rig.Host.Link(t, "nic0").Index)
}

// The library moves and renames in two requests, and the first can be refused.
func TestMoveRenamesAtOnce(t *testing.T) {
	rig, conn, nic0 := newHost(t)
	pod := netlab.NewNS(t)
	pod.IP(t, "link add nic0 type bridge")
	target, _ := open(t, pod)
	if err := rig.Host.Do(func() error { return netlink.LinkSetNsFd(nic0, target.Fd()) }); !errors.Is(err, unix.EEXIST) {
		t.Fatalf("the library's move: %v", err)
	}
	must(t, conn.Move(nic0.Attrs().Index, target, "net1", "nic0", 77))
	if link := pod.Link(t, "net1"); link == nil || link.Alias != "nic0" || link.Index != 77 {
		t.Errorf("the pod has %+v", link)
	}
}

func TestErrorHasTheKernelsExplanation(t *testing.T) {
	rig, conn, nic0 := newHost(t)
	const explanation = "mtu less than device minimum"
	if err := rig.Host.Do(func() error { return netlink.LinkSetMTU(nic0, 1) }); !errors.Is(err, unix.EINVAL) || strings.Contains(err.Error(), explanation) {
		t.Fatalf("the library's error: %v", err)
	}
	err := conn.SetLink(nic0.Attrs().Index, rtnl.Attrs{}.PutU32(unix.IFLA_MTU, 1))
	if !errors.Is(err, unix.EINVAL) || !strings.Contains(err.Error(), explanation) {
		t.Errorf("got %v", err)
	}
}

// Discovery wants only the default route, which comes first. The library reads a dump to
// its end even when told to stop, and decodes each route into memory of its own.
func TestScanOfALargeTable(t *testing.T) {
	rig, conn, _ := newHost(t)
	const routes = 2000
	rig.ManyRoutes(routes)
	inLibrary := testing.AllocsPerRun(1, func() {
		must(t, rig.Host.Do(func() error {
			return netlink.RouteListFilteredIter(netlink.FAMILY_V4, &netlink.Route{}, 0, func(netlink.Route) bool { return true })
		}))
	})
	var summary rtnl.RouteSummary
	seen := 0
	scan := func(each func([]byte) bool) {
		seen = 0
		must(t, conn.Scan(unix.RTM_GETROUTE, rtnl.RouteFilter(unix.AF_INET, unix.RT_TABLE_MAIN, 0), func() { seen = 0 }, each))
	}
	here := testing.AllocsPerRun(1, func() {
		scan(func(m []byte) bool { rtnl.Route(m).Summarize(&summary); seen++; return true })
	})
	if seen < routes || here > routes/10 || inLibrary < routes {
		t.Errorf("%d routes took %v allocations, and %v in the library", seen, here, inLibrary)
	}
	if scan(func([]byte) bool { seen++; return false }); seen != 1 {
		t.Errorf("an abandoned dump gave %d routes", seen)
	}
}

func TestEventsAreThereAtOnce(t *testing.T) {
	rig, conn, nic0 := newHost(t)
	_, err := conn.LinkByName("nic0")
	must(t, err)
	events, err := conn.Subscribe(unix.RTMGRP_IPV4_ROUTE)
	must(t, err)
	defer events.Close()
	rig.Host.IP(t, "route add 198.18.0.0/16 via 192.0.2.1 metric 7")
	request := rtnl.Attrs{unix.AF_INET, 16, 0, 0, 0, 0, unix.RT_SCOPE_NOWHERE, 0, 0, 0, 0, 0}.PutAddr(unix.RTA_DST, netip.MustParseAddr("198.18.0.0"))
	must(t, conn.Do(unix.RTM_DELROUTE, 0, request))

	got, err := events.Pending()
	if err != nil || len(got) != 2 || got[0].Own || !got[1].Own || got[1].Kind != unix.RTM_DELROUTE {
		t.Fatalf("got %+v, %v", got, err)
	}
	var summary rtnl.RouteSummary
	rtnl.Route(got[0].Payload).Summarize(&summary)
	key := rtnl.NewRouteKey(netip.MustParsePrefix("198.18.0.0/16"), netip.Prefix{}, unix.RT_TABLE_MAIN, 7, 0)
	if summary.Key != key || summary.FirstLink != nic0.Attrs().Index {
		t.Errorf("the route is %+v", summary)
	}
	if got, err = events.Pending(); err != nil || len(got) > 0 {
		t.Errorf("afterwards: %+v, %v", got, err)
	}
}

// The library's receive buffer has 64 KiB, and it gives up on a link with a longer message,
// as a PF with some hundred VFs has. Altnames make one here.
func TestLinkWithALongMessage(t *testing.T) {
	rig, conn, nic0 := newHost(t)
	var added int
	for ; added < 600; added++ {
		if conn.AddAltName(nic0.Attrs().Index, strings.Repeat("x", 120)+net.IPv4(0, 0, byte(added>>8), byte(added)).String()[4:]) != nil {
			break // the kernel's limit
		}
	}
	if err := rig.Host.Do(func() error { _, err := netlink.LinkByIndex(nic0.Attrs().Index); return err }); err == nil {
		t.Errorf("the library read a link with %d altnames", added)
	}
	link, err := conn.LinkByIndex(nic0.Attrs().Index)
	if err != nil || len(link.AltNames) != added {
		t.Errorf("got %d of %d altnames, %v", len(link.AltNames), added, err)
	}
}

func FuzzMessages(f *testing.F) {
	path := append(rtnl.Attrs{8, 0, 0, 0}, rtnl.Words(3)...)
	f.Add([]byte(rtnl.RouteFilter(unix.AF_INET, 254, 3).Put(unix.RTA_MULTIPATH, path).PutAddr(unix.RTA_DST, netip.IPv4Unspecified())))
	f.Fuzz(func(t *testing.T, m []byte) {
		var again rtnl.Attrs
		for kind, value := range rtnl.Attrs(m).All {
			again = again.Put(kind, value)
		}
		for kind := range rtnl.Attrs(m).All {
			if !bytes.Equal(again.Get(kind), rtnl.Attrs(m).Get(kind)) {
				t.Errorf("attribute %d does not survive being written again", kind)
			}
		}
		if rtnl.IsIPRoute(m) {
			rtnl.Route(m).Summarize(new(rtnl.RouteSummary))
			for p := range rtnl.Route(m).Paths() {
				if len(p.Attrs) > len(m) {
					t.Error("a path is longer than its route")
				}
			}
		}
	})
}
