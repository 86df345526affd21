package nic_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	fixture "github.com/niclend/niclend/internal/testutil/sysfsfixture"
	"github.com/niclend/niclend/nic"
)

func TestVirtualLinks(t *testing.T) {
	netlab.CheckLeaks(t)
	n := newNode(t, "nic0")
	n.opts.SysfsRoot = "" // the real one, which shows another namespace
	n.Host.IP(t, `link set nic0 address 02:00:5e:10:00:0a mtu 9000
		link property add dev nic0 altname a-name-longer-than-fifteen
		addr add 192.0.2.10/24 dev nic0; addr add 192.0.2.11/24 dev nic0
		addr add 198.51.100.1 peer 198.51.100.2/32 dev nic0; addr add 2001:db8::10/64 dev nic0
		link add br0 type bridge`)
	d := n.find(t, nic.Selector{Name: "a-name-longer-than-fifteen", MAC: "02:00:5E:10:00:0A"})
	slices.SortFunc(d.Addresses, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	same(t, "nic0", nic.Device{
		ID: "nic0", Kind: nic.KindVirtual, Name: "nic0", AltNames: []string{"a-name-longer-than-fifteen"},
		Index: n.Host.Link(t, "nic0").Index, MAC: "02:00:5e:10:00:0a", MTU: 9000, SpeedMbps: 10000, Up: true, Carrier: true,
		LinkType: "ether", LinkKind: "veth", Driver: "veth", SysfsPath: "/sys/devices/virtual/net/nic0",
		Addresses: prefixes("192.0.2.10/24", "192.0.2.11/24", "198.51.100.1/32", "2001:db8::10/64"),
	}, d)
	same(t, "subnets", prefixes("192.0.2.0/24", "198.51.100.1/32", "2001:db8::/64"), d.Subnets())
	devices := n.list(t)
	same(t, "lo", "it is the loopback device", devices["lo"].Unavailable)
	same(t, "br0", "a bridge cannot change namespace", devices["br0"].Unavailable)
	same(t, "lendable", []bool{true, false, false}, []bool{d.Lendable(), devices["lo"].Lendable(), devices["mgmt0"].Lendable()})
}

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func server(t *testing.T) *node {
	n := newNode(t, "pf0", "vf0", "sf0", "vio0", "usb0", "vmd0")
	root := n.fs.RootComplex("0000:40", 1)
	pf := root.Bridge("0000:40:02.0").NIC("0000:43:00.0", fixture.ConnectX6).Link("pf0").RDMA("mlx5_0", 3)
	pf.Set("acpi_index", "7").Set("sriov_offset", "128").Set("sriov_stride", "2")
	pf.VF("0000:43:10.0", fixture.IGBVF).Link("vf0")
	pf.VF("0000:43:10.2", fixture.IGBVF).Bind("vfio-pci")
	pf.VF("0000:43:1a.7", fixture.IGBVF).Bind("")
	pf.Subfunction("mlx5_core.sf.2", 88).Link("sf0")
	pf.Subfunction("mlx5_core.sf.3", 89)
	n.fs.Symlink("bus/auxiliary/devices/mlx5_core.eth.0", pf.Dir+"/mlx5_core.eth.0")
	root.NIC("0000:40:03.0", fixture.VirtioNet).Link("vio0")
	root.NIC("0000:40:04.0", fixture.VirtioNet)
	root.NIC("0000:40:05.0", fixture.E1000e).Link("lent0")
	root.NIC("0000:40:06.0", fixture.E1000e).Bind("igb_uio")
	n.fs.Break(root.NIC("0000:40:07.0", fixture.E1000e).Dir + "/class")
	root.GPU("0000:40:08.0").Bind("vfio-pci")
	n.fs.RootComplex("10000:00", -1).NIC("10000:00:01.0", fixture.E1000e).Link("vmd0")
	n.fs.Platform("usb", "2-1:1.0", "r8152").Link("usb0")
	return n
}

func TestHardware(t *testing.T) {
	devices := server(t).list(t)
	type summary struct {
		Kind                                 nic.Kind
		Name, Driver, Protected, Unavailable string
		VF                                   *nic.VF
	}
	got := map[string]summary{}
	for id, d := range devices {
		if d.Kind != nic.KindVirtual || d.LinkKind == "veth" {
			why, _, _ := strings.Cut(d.Unavailable, ":")
			got[id] = summary{d.Kind, d.Name, d.Driver, d.Protected, why, d.VF}
		}
	}
	const away = "its link is in another namespace"
	vf := func(index int) *nic.VF { return &nic.VF{PF: "0000:43:00.0", PFName: "pf0", Index: index} }
	same(t, "devices", map[string]summary{
		"mgmt0":          {nic.KindVirtual, "mgmt0", "veth", "it carries the node's default route", "", nil},
		"0000:43:00.0":   {nic.KindPF, "pf0", "mlx5_core", "it has active VFs (3)", "", nil},
		"0000:43:10.0":   {nic.KindVF, "vf0", "igbvf", "", "", vf(0)},
		"0000:43:10.2":   {nic.KindVF, "", "vfio-pci", "", "", vf(1)},
		"0000:43:1a.7":   {nic.KindVF, "", "", "", "no driver is bound to it", vf(2)},
		"mlx5_core.sf.2": {nic.KindSubfunction, "sf0", "mlx5_core.sf", "", "", vf(88)},
		"mlx5_core.sf.3": {nic.KindSubfunction, "", "mlx5_core.sf", "", away, vf(89)},
		"0000:40:03.0":   {nic.KindPF, "vio0", "virtio_net", "", "", nil},
		"0000:40:04.0":   {nic.KindPF, "", "virtio_net", "", away, nil},
		"0000:40:05.0":   {nic.KindPF, "", "e1000e", "", away, nil},
		"0000:40:06.0":   {nic.KindPF, "", "igb_uio", "", "", nil},
		"0000:40:07.0":   {nic.KindPF, "", "e1000e", "", "it is unreadable", nil},
		"10000:00:01.0":  {nic.KindPF, "vmd0", "e1000e", "", "", nil},
		"2-1:1.0":        {nic.KindPF, "usb0", "r8152", "", "", nil},
	}, got)

	pf := devices["0000:43:00.0"]
	same(t, "PCI", &nic.PCI{
		Address: "0000:43:00.0", Vendor: "15b3", Device: "101d", SubsystemVendor: "1af4", SubsystemDevice: "1100",
		Class: "020000", Driver: "mlx5_core", Root: "pci0000:40", Bridges: []string{"0000:40:02.0"},
		NUMANode: 1, IOMMUGroup: "1", ACPIIndex: "7",
	}, pf.PCI)
	same(t, "subfunction's PCI", pf.PCI, devices["mlx5_core.sf.2"].PCI)
	same(t, "aux type", "sf", devices["mlx5_core.sf.2"].AuxType())
	same(t, "RDMA", &nic.RDMA{Name: "mlx5_0", CharDevices: []nic.CharDevice{
		{"/dev/infiniband/uverbs3", 231, 195}, {"/dev/infiniband/umad3", 231, 3},
		{"/dev/infiniband/issm3", 231, 67}, {"/dev/infiniband/rdma_cm", 10, 121},
	}}, pf.RDMA)
	same(t, "VFIO", &nic.Userspace{CharDevices: []nic.CharDevice{{"/dev/vfio/vfio", 10, 196}, {"/dev/vfio/3", 241, 3}}},
		devices["0000:43:10.2"].Userspace)
	same(t, "UIO", &nic.Userspace{CharDevices: []nic.CharDevice{{"/dev/uio8", 242, 8}}}, devices["0000:40:06.0"].Userspace)

	text, err := json.Marshal(devices)
	if err != nil {
		t.Fatal(err)
	}
	var stored map[string]nic.Device
	if err := json.Unmarshal(text, &stored); err != nil {
		t.Fatal(err)
	}
	same(t, "after JSON", devices, stored)
}

func TestFindWhatPeopleType(t *testing.T) {
	n := server(t)
	devices := n.list(t)
	const virtio = "/sys/devices/pci0000:40/0000:40:03.0"
	for id, texts := range map[string][]string{
		"0000:43:00.0":   {"\uFEFF 43:00.0\r\n", "pf0", "/sys/bus/pci/devices/0000:43:00.0/", strings.ToUpper(devices["0000:43:00.0"].MAC)},
		"0000:43:1a.7":   {"43:1A.7", "/sys/devices/pci0000:40/0000:40:02.0/0000:43:1a.7"},
		"0000:40:03.0":   {virtio, virtio + "/virtio5", virtio + "/virtio5/net", virtio + "/virtio5/net/vio0", "/sys/class/net/vio0/device"},
		"mlx5_core.sf.2": {"mlx5_core.sf.2", "/sys/class/net/sf0"},
		"mlx5_core.sf.3": {"mlx5_core.sf.3", "/sys/bus/auxiliary/devices/mlx5_core.sf.3"},
		"10000:00:01.0":  {"10000:00:01.0"},
		"2-1:1.0":        {"2-1:1.0"},
		"mgmt0":          {"/sys/devices/virtual/net/mgmt0", "/sys/class/net/mgmt0"},
	} {
		for _, text := range texts {
			s, err := nic.ParseSelector(text)
			if err != nil {
				t.Fatal(err)
			}
			same(t, text, devices[id], n.find(t, s))
			for _, d := range devices {
				same(t, s.String()+" matches "+d.ID, d.ID == id, s.Matches(d))
			}
		}
	}
	same(t, "through symbolic links", "0000:43:00.0", n.find(t, nic.Selector{SysfsPath: "/sys/class/infiniband/mlx5_0/device"}).ID)
	same(t, "by parent and name", "sf0", n.find(t, nic.Selector{PCI: "43:00.0", Aux: "mlx5_core.sf.2"}).Name)

	n.NIC("rail.a.7", "", "")
	s, _ := nic.ParseSelector("rail.a.7")
	same(t, "a name like an auxiliary device's", "rail.a.7", n.find(t, s).Name)

	for _, s := range []nic.Selector{
		{Name: "lent0"}, {PCI: "40:08.0"}, {PCI: "99:00.0"}, {Aux: "mlx5_core.eth.0"}, {ID: "pf0"},
		{PCI: "43:00.0", Name: "vf0"}, {ID: "0000:40:05.0/p1"}, {MAC: "02:00:5e:10:00:99"}, {SysfsPath: "/sys/kernel"},
	} {
		_, err := nic.Find(t.Context(), s, n.opts)
		wantError(t, err, nic.ErrNotFound)
	}
	n.Host.IP(t, "link set vf0 address "+devices["0000:43:00.0"].MAC)
	_, err := nic.Find(t.Context(), nic.Selector{MAC: devices["0000:43:00.0"].MAC}, n.opts)
	wantError(t, err, nic.ErrAmbiguous, "0000:43:00.0 (pf0)", "0000:43:10.0 (vf0)")
}

func TestPortsKeepTheirIDs(t *testing.T) {
	n := newNode(t, "port0", "port1")
	n.fs.RootComplex("0000:00", 0).NIC("0000:00:03.0", fixture.ConnectX3).Link("port0").Link("port1")
	devices := n.list(t)
	same(t, "ports", "port0 port1", devices["0000:00:03.0/p0"].Name+" "+devices["0000:00:03.0/p1"].Name)
	_, err := nic.Find(t.Context(), nic.Selector{PCI: "00:03.0"}, n.opts)
	wantError(t, err, nic.ErrAmbiguous, "0000:00:03.0/p0", "0000:00:03.0/p1")
	_, err = nic.Find(t.Context(), nic.Selector{ID: "00:03.0/p2"}, n.opts)
	wantError(t, err, nic.ErrNotFound)

	n.Host.IP(t, "link set port1 netns "+n.Switch.Path)
	same(t, "the port that stayed", devices["0000:00:03.0/p0"], n.find(t, nic.Selector{PCI: "00:03.0", Name: "port0"}))
	gone := n.find(t, nic.Selector{ID: "00:03.0/p1"})
	same(t, "the port that left", []any{"0000:00:03.0/p1", 0, false}, []any{gone.ID, gone.Index, gone.Lendable()})
	_, err = nic.Find(t.Context(), nic.Selector{PCI: "00:03.0"}, n.opts)
	wantError(t, err, nic.ErrAmbiguous, "another namespace")
}

func TestSkeleton(t *testing.T) {
	n := newNode(t, "nic0", "nic1")
	n.fs.Skeleton("0000:01:00.0", "ionic", "nic0")
	n.fs.Skeleton("0000:02:00.0", "vfio-pci", "")
	// This entry is of some other namespace's nic1.
	n.fs.Skeleton("0000:03:00.0", "ionic", "nic1")
	n.fs.Write("bus/pci/devices/0000:03:00.0/net/nic1/ifindex", "999")
	devices := n.list(t)
	maps.DeleteFunc(devices, func(_ string, d nic.Device) bool { return !d.Lendable() })
	same(t, "lendable", []string{"0000:01:00.0", "0000:02:00.0", "nic1"}, slices.Sorted(maps.Keys(devices)))
	same(t, "by PCI", "nic0", n.find(t, nic.Selector{PCI: "01:00.0"}).Name)

	n.Host.IP(t, "link set nic0 netns "+n.Switch.Path)
	d := n.find(t, nic.Selector{PCI: "01:00.0"})
	same(t, "away", []any{0, true, false}, []any{d.Index, d.Away(), devices["0000:01:00.0"].Away()})
}

func TestBadOptions(t *testing.T) {
	for field, opts := range map[string]nic.Options{
		`Netns "/dev/null"`:     {Netns: "/dev/null"},
		`SysfsRoot "/no/such"`:  {SysfsRoot: "/no/such"},
		"ProtectedAddresses[0]": {ProtectedAddresses: make([]netip.Addr, 1)},
	} {
		_, err := nic.List(t.Context(), opts)
		wantError(t, err, nic.ErrInvalid, field)
		wantError(t, nic.Watch(t.Context(), opts, func([]nic.Device) {}), nic.ErrInvalid, field)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := nic.Find(ctx, nic.Selector{Name: "lo"}, nic.Options{})
	wantError(t, err, context.Canceled)
}

func TestDistance(t *testing.T) {
	fs := fixture.New(t)
	root := fs.RootComplex("0000:40", 0)
	upstream := root.Bridge("0000:40:01.0").Bridge("0000:41:00.0")
	card := upstream.Bridge("0000:42:00.0")
	card.NIC("0000:43:00.0", fixture.Pollara)
	card.GPU("0000:43:10.0")
	upstream.Bridge("0000:42:01.0").Function("0000:44:00.0", fixture.H100)
	upstream.Bridge("0000:42:02.0").Bridge("0000:45:00.0").Bridge("0000:46:00.0").GPU("0000:47:00.0")
	root.Bridge("0000:40:02.0").GPU("0000:48:00.0")
	fs.RootComplex("0000:60", 0).GPU("0000:60:01.0")
	fs.RootComplex("0000:80", 1).GPU("0000:80:01.0")
	root.Function("0000:40:03.0", fixture.Model{Vendor: "1a03", Device: "2000", Class: "030000"})

	opts := nic.Options{SysfsRoot: fs.Root}
	rail, err := nic.LookupPCI(t.Context(), "43:00.0", opts)
	if err != nil {
		t.Fatal(err)
	}
	gpus, err := nic.Accelerators(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	var got []nic.Distance
	for _, gpu := range append(gpus, nil) {
		got = append(got, rail.Distance(gpu))
		same(t, "the way back", rail.Distance(gpu), gpu.Distance(rail))
	}
	same(t, "distances", []nic.Distance{
		nic.SameCard, nic.SameSwitch, nic.SameRootPort, nic.SameRoot, nic.SameNUMANode, nic.Remote, nic.UnknownDistance,
	}, got)
	same(t, "nearest first", true, slices.IsSorted(got))
	_, err = nic.LookupPCI(t.Context(), "99:00.0", opts)
	wantError(t, err, nic.ErrNotFound, "0000:99:00.0")
	_, err = nic.LookupPCI(t.Context(), "../x", opts)
	wantError(t, err, nic.ErrInvalid, "../x")
}

func TestMACSharedWithAnEnslavedLink(t *testing.T) {
	const mac = "02:00:00:00:00:10"
	n := newNode(t, "a-vf", "synthetic")
	n.Host.IP(t, "link set a-vf address "+mac+"; link set synthetic address "+mac)
	if _, err := nic.Find(t.Context(), nic.Selector{MAC: mac}, n.opts); !errors.Is(err, nic.ErrAmbiguous) {
		t.Errorf("with two free links: %v", err)
	}
	n.Host.IP(t, "link add name master type bridge; link set master address 02:00:00:00:00:11; link set a-vf master master")
	same(t, "the link", "synthetic", n.find(t, nic.Selector{MAC: mac}).Name)
}
