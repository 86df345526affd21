package nic

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/nsmount"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/internal/testutil/netlab"
	fixture "github.com/niclend/niclend/internal/testutil/sysfsfixture"
)

// Port IDs rest on this.
func TestSysfsCountsLinksOfOtherNamespaces(t *testing.T) {
	netlab.NewNS(t)
	ns, err := namespace.Open(netlab.NewNS(t).Path)
	if err != nil {
		t.Fatal(err)
	}
	defer ns.Close()
	mount, err := nsmount.Sysfs(ns)
	if err != nil {
		t.Fatal(err)
	}
	defer mount.Close()
	fs, dir := newSysfs(mount.Path()), "/sys/devices/virtual/net"
	if listed, all := len(fs.list(dir)), fs.subdirectories(dir); listed == 0 || all < listed+2 {
		t.Errorf("%d links listed and %d counted; two other namespaces have a loopback each", listed, all)
	}
}

// The link messages here are made up: they need hardware that tests do not have.
func TestLinksThatNameTheirHardware(t *testing.T) {
	tree := fixture.New(t)
	root := tree.RootComplex("0000:00", 0)
	root.NIC("0000:00:01.0", fixture.VirtioNet)
	root.NIC("0000:00:02.0", fixture.ConnectX6).Link("x0").Link("x1")
	root.NIC("0000:00:03.0", fixture.ConnectX6).Link("y0").Link("y1").Link("y2").RDMA("mlx5_1", 1)
	on := func(bus string) rtnl.Attrs { return rtnl.Attrs{}.PutString(unix.IFLA_PARENT_DEV_BUS_NAME, bus) }
	partition := on(busPCI).Put(unix.IFLA_BROADCAST, append([]byte{8: 0x80, 9: 0x01}, make([]byte, 10)...))
	h := &host{ioctl: -1, fs: newSysfs(tree.Root), links: []rtnl.Link{
		{Index: 1, Name: "eth0", BusDevice: "virtio0", Attrs: on(busVirtio)},
		{Index: 2, Name: "uplink", BusDevice: "0000:00:02.0", PortName: "p0", Attrs: on(busPCI)},
		{Index: 3, Name: "rep0", BusDevice: "0000:00:02.0", PortName: "pf0vf0", Attrs: on(busPCI)},
		{Index: 4, Name: "ib0", Kind: "ipoib", Type: unix.ARPHRD_INFINIBAND, BusDevice: "0000:00:03.0", Attrs: on(busPCI)},
		{Index: 5, Name: "ib0.8001", Kind: "ipoib", Type: unix.ARPHRD_INFINIBAND, Parent: 4, BusDevice: "0000:00:03.0", Attrs: partition},
	}}
	h.locateLinks()
	var ids []string
	for i := range h.links {
		ids = append(ids, h.identify(&h.links[i]).ID)
	}
	if want := []string{"0000:00:01.0", "0000:00:02.0", "0000:00:02.0/pf0vf0", "0000:00:03.0", "ib0.8001"}; !slices.Equal(ids, want) {
		t.Errorf("IDs are %q, want %q", ids, want)
	}
	if found := h.search(Selector{PCI: "0000:00:02.0"}); len(found) != 1 || found[0].Name != "uplink" {
		t.Errorf("the PCI address found %+v, want the uplink alone", found)
	}
	if d := h.identify(&h.links[1]); !strings.Contains(d.Unavailable, "switchdev") {
		t.Errorf("the uplink is unavailable because %q", d.Unavailable)
	}
	if d := h.identify(&h.links[4]); d.PKey != "0x8001" || d.LinkType != "infiniband" {
		t.Errorf("the partition has key %q and type %q", d.PKey, d.LinkType)
	}
}

func TestKernelSaysWhichLinksItKeeps(t *testing.T) {
	lab := netlab.NewNS(t)
	lab.IP(t, "link add kept type bridge; link add free link kept type macvlan")
	ns, err := namespace.Open(lab.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer ns.Close()
	h, err := survey(t.Context(), ns, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer h.close()
	// Linux 6.12 to 6.14 do not say it even of the loopback link, which is the first.
	says := h.isPinned(&h.links[0])
	if kept, free := h.isPinned(&h.links[1]), h.isPinned(&h.links[2]); kept != says || free {
		t.Errorf("pinned: loopback %t, bridge %t, macvlan %t", says, kept, free)
	}
	t.Log("this kernel says:", says)
}

func TestOnlyDeviceUeventsMatter(t *testing.T) {
	for subsystem, want := range map[string]bool{"pci": true, "infiniband_verbs": true, "block": false, "pci_bus": false} {
		event := "bind@/devices/x\x00ACTION=bind\x00SUBSYSTEM=" + subsystem + "\x00SEQNUM=1\x00"
		if got := ueventMatters([]byte(event)); got != want {
			t.Errorf("%s: got %v, want %v", subsystem, got, want)
		}
	}
}
