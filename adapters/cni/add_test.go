package cni_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/cnicall"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/sysfsfixture"
)

func TestRoundTripInEveryVersion(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.Host.IP(t, "addr add 2001:db8::10/64 dev nic0; route add 198.18.0.0/16 via 192.0.2.1 metric 50; route add 198.19.0.0/16 via 192.0.2.1 table 7")
	n.Switch.IP(t, "addr add 198.18.0.1/32 dev lo")
	mac := n.Host.Link(t, "nic0").MAC
	expect := n.remember(t)
	for _, version := range []string{"0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"} {
		net := n.net.With(`{"cniVersion": "` + version + `"}`)
		r := net.Must(t, "ADD")
		equal(t, "version", r.CNIVersion, version)
		equal(t, "ips", cnicall.IPs(r), "192.0.2.10/24, 2001:db8::10/64")
		equal(t, "interface", fmt.Sprint(len(r.Interfaces), r.Interfaces[0].Name, r.Interfaces[0].Mac, r.Interfaces[0].Sandbox, *r.IPs[0].Interface),
			fmt.Sprint(1, "net1", mac, n.pod.Path, 0))
		equal(t, "a route of the main table is reported", strings.Contains(fmt.Sprint(r.Routes), "GW:192.0.2.1 MTU:0 AdvMSS:0 Priority:50 Table:<nil>"), true)
		equal(t, "a route of another table is reported", strings.Contains(fmt.Sprint(r.Routes), "Table:7"), version == "1.1.0")
		if err := n.pod.Reach(n.Switch, "198.18.0.1"); err != nil {
			t.Error(err)
		}
		if version >= "0.4.0" {
			net.After(r).Must(t, "CHECK")
		}
		net.Must(t, "DEL")
		expect()
	}
}

func TestDefaultsFollowTheType(t *testing.T) {
	t.Parallel()
	const host = "192.0.2.10/24"
	for _, c := range []struct {
		config, args, addresses string
		routes, sourceRouting   bool
	}{
		{config: `{}`, addresses: host, routes: true, sourceRouting: true},
		{config: `{"ipam": {}}`},
		{config: `{"useInterfaceNetwork": false}`},
		{config: `{"niclend": {"config": {"carry": "addresses"}}}`, addresses: host},
		{config: `{"runtimeConfig": {"ips": ["198.51.100.7/24"]}}`, addresses: "198.51.100.7/24"},
		{config: `{"args": {"cni": {"ips": ["198.51.100.7/24"]}}}`, args: ";IP=198.51.100.8/24", addresses: host, routes: true, sourceRouting: true},
		{config: `{"type": "host-device"}`},
		{config: `{"type": "host-device", "useInterfaceNetwork": true}`, addresses: host, routes: true},
		{config: `{"type": "amd-host-device"}`, addresses: host},
		{config: `{"type": "amd-host-device", "ipam": {}}`},
		{config: `{"type": "amd-host-device"}`, args: ";IP=198.51.100.8/24", addresses: host + " 198.51.100.8/24"},
		{config: `{"type": "amd-host-device", "args": {"cni": {"ips": ["198.51.100.7/24"]}}}`, addresses: "198.51.100.7/24"},
	} {
		t.Run(c.config, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.Host.IP(t, "route add 198.18.0.0/16 via 192.0.2.1; route add default via 192.0.2.1 metric 200")
			expect := n.remember(t)
			net := n.net.With(c.config)
			net.Args += c.args
			net.Must(t, "ADD")
			equal(t, "addresses", addresses(t, n.pod, "net1"), c.addresses)
			equal(t, "routes are carried", leavesBy(n.pod, "198.18.0.1", "") == "net1", c.routes)
			equal(t, "source routing", leavesBy(n.pod, "198.19.0.1", "192.0.2.10") == "net1", c.sourceRouting)
			equal(t, "the pod's default route", leavesBy(n.pod, "198.19.0.1", ""), "eth0")
			net.Must(t, "DEL")
			expect()
		})
	}
}

func TestEveryWayToNameTheNIC(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.AddNIC("sf0", "", "")
	card := n.onPCI(t)
	card.Subfunction("mlx5_core.sf.2", 2).Link("sf0")
	mac := n.Host.Link(t, "nic0").MAC
	expect := n.remember(t)
	for config, link := range map[string]string{
		`{"device": " nic0 "}`:                       "nic0",
		`{"hwaddr": "` + strings.ToUpper(mac) + `"}`: "nic0",
		`{"kernelpath": "/sys/` + card.Dir + `"}`:    "nic0",
		`{"pciBusID": "44:00.0"}`:                    "nic0",
		`{"pcibusid": "0000:44:00.0"}`:               "nic0",
		`{"name":"amd-host-device-nad","cniVersion":"0.3.1","type":"amd-host-device","deviceID":"0000:44:00.0"}`: "nic0",
		`{"deviceID": "nic0", "pciBusID": "nic0"}`:                                                               "nic0",
		`{"deviceID": "mlx5_core.sf.2", "pciBusID": "mlx5_core.sf.2"}`:                                           "sf0",
		`{"deviceID": "0000:44:00.0", "runtimeConfig": {"deviceID": "0000:44:00.0"}}`:                            "nic0",
		`{"device": "nic0", "runtimeConfig": {"deviceID": "sf0"}}`:                                               "nic0",
		`{"runtimeConfig": {"deviceID": "44:00.0"}, "niclend": {"podMayChoose": ["0000:44:00.0"]}}`:              "nic0",
	} {
		t.Log(config)
		n.net.With(config).With(`{"niclend": {"allowProtected": true}}`).Must(t, "ADD")
		equal(t, "on the host", n.Host.HasLink(t, link), false)
		n.net.Must(t, "DEL")
	}
	// Outside Kubernetes, runtimeConfig is the runtime's own word.
	n.net.Args = ""
	n.net.With(`{"runtimeConfig": {"deviceID": "mlx5_core.sf.2"}}`).Must(t, "ADD")
	equal(t, "on the host", n.Host.HasLink(t, "sf0"), false)
	n.net.Must(t, "DEL")
	expect()
}

func TestGateways(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.Host.IP(t, "addr add 198.51.100.3/31 dev nic0; addr add 198.51.100.4/31 dev nic0; addr add 2001:db8::/127 dev nic0")
	equal(t, "ips", cnicall.IPs(n.net.Must(t, "ADD")),
		"192.0.2.10/24, 198.51.100.3/31 via 198.51.100.2, 198.51.100.4/31 via 198.51.100.5, 2001:db8::/127 via 2001:db8::1")
}

func TestAsThePodsOnlyNetwork(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.Host.IP(t, "route add default via 192.0.2.1 metric 200")
	n.pod.IP(t, "link del eth0")
	n.net.Netns, n.net.IfName = n.pod.Path, "eth0"
	expect := n.remember(t)
	r := n.net.Must(t, "ADD")
	equal(t, "ips", cnicall.IPs(r), "192.0.2.10/24 via 192.0.2.1")
	equal(t, "their interface", r.Interfaces[*r.IPs[0].Interface].Name, "eth0")
	equal(t, "default route", leavesBy(n.pod, "198.18.0.1", ""), "eth0")
	n.net.Must(t, "DEL")
	expect()
}

func TestPrevResultIsPassedOn(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	r := n.net.With(`{"cniVersion": "0.4.0", "prevResult": {"interfaces": [{"name": "cni0"}, {"name": "eth0", "sandbox": "/x"}],
		"ips": [{"version": "4", "address": "100.64.0.2/24", "interface": 1}], "dns": {"domain": "example.com"}}}`).Must(t, "ADD")
	equal(t, "ips", cnicall.IPs(r), "100.64.0.2/24, 192.0.2.10/24")
	equal(t, "interfaces", r.Interfaces[*r.IPs[0].Interface].Name+" "+r.Interfaces[*r.IPs[1].Interface].Name, "eth0 net1")
	equal(t, "dns", r.DNS.Domain, "example.com")
}

func TestExampleWithMACAndLogFile(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	expect := n.remember(t)
	log := filepath.Join(t.TempDir(), "new", "cni.log")
	net := n.net.With(read(t, "../../examples/cni/rail.json")).With(`{"runtimeConfig": {"mac": "02:00:00:00:00:AA"}, "niclend": {"logFile": "` + log + `"}}`)
	net.IfName = "net#1"
	r := net.Must(t, "ADD")
	link := n.pod.Link(t, "net#1")
	equal(t, "link", fmt.Sprint(link.MTU, " ", link.MAC), "1400 02:00:00:00:00:aa")
	equal(t, "result", fmt.Sprint(r.Interfaces[0].Mtu, " ", r.Interfaces[0].Mac), "1400 02:00:00:00:00:aa")
	equal(t, "route", leavesBy(n.pod, "198.19.0.1", ""), "net#1")
	equal(t, "sysctl", netlab.At(t, n.pod.Path).Sysctl(t, "ipv4/conf/net#1/arp_ignore"), "1")
	net.Must(t, "DEL")
	expect()
	for _, want := range []string{"msg=lent command=ADD network=rail container=pod", "msg=done command=DEL"} {
		if !strings.Contains(read(t, log), want) {
			t.Errorf("the log lacks %q:\n%s", want, read(t, log))
		}
	}
}

func TestChildrenShareANIC(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	other := n.NewPod()
	expect := n.remember(t)
	first := n.net.With(`{"niclend": {"child": {"kind": "macvlan"}}, "runtimeConfig": {"ips": ["192.0.2.21/24"]}}`)
	second := first.With(`{"runtimeConfig": {"ips": ["192.0.2.22/24"]}}`)
	second.ContainerID, second.Netns = "other", other.Path
	equal(t, "ips", cnicall.IPs(first.Must(t, "ADD")), "192.0.2.21/24")
	second.Must(t, "ADD")
	equal(t, "the parent's addresses", addresses(t, n.Host, "nic0"), "192.0.2.10/24")
	if err := n.pod.Reach(other, "192.0.2.22"); err != nil {
		t.Error(err)
	}
	first.Must(t, "DEL")
	second.Must(t, "CHECK")
	second.Must(t, "DEL")
	expect()
}

func TestDeviceInfoFile(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.AddNIC("vf0", "", "")
	n.onPCI(t).VF("0000:44:00.1", sysfsfixture.PollaraVF).Link("vf0")
	path := filepath.Join(t.TempDir(), "ml-rail-pod_net1")
	write(t, path, `{"type":"pci","version":"1.1.0","pci":{"pci-address":"0000:44:00.1","vhost-net":"/dev/vhost-net"}}`)
	r := n.net.With(`{"deviceID": "0000:44:00.1", "runtimeConfig": {"CNIDeviceInfoFile": "`+path+`"}}`).Must(t, "ADD")
	equal(t, "pciID", r.Interfaces[0].PciID, "0000:44:00.1")
	equal(t, "file", read(t, path),
		`{"type":"pci","version":"1.1.0","pci":{"pci-address":"0000:44:00.1","pf-pci-address":"0000:44:00.0","vhost-net":"/dev/vhost-net"}}`)
}

const allocation = `{"cniVersion":"1.1.0","ips":[{"address":"198.51.100.7/24","gateway":"198.51.100.1"}],` +
	`"routes":[{"dst":"198.18.0.0/16"},{"dst":"198.19.0.0/16","scope":253}],"dns":{"domain":"ipam.example"}}`

func TestVFIODeviceIsOwnedAndNotMoved(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.onPCI(t).VF("0000:44:00.1", sysfsfixture.PollaraVF).Bind("vfio-pci")
	n.fakeIPAM(t, allocation)
	expect := n.remember(t)
	net := n.net.With(`{"deviceID": "0000:44:00.1"}`)
	r := net.Must(t, "ADD")
	equal(t, "result", fmt.Sprint(r.Interfaces[0].Name, " ", r.Interfaces[0].PciID, " ", cnicall.IPs(r), " ", len(r.Routes)),
		"net1 0000:44:00.1 198.51.100.7/24 via 198.51.100.1 2")
	expect()
	rival := net
	rival.ContainerID = "rival"
	rival.Fails(t, "ADD", 11, "ml/trainer")
	net.Must(t, "CHECK")
	net.Must(t, "DEL")
	rival.Must(t, "ADD")
}

func TestIPAM(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	calls := n.fakeIPAM(t, allocation)
	expect := n.remember(t)
	r := n.net.Must(t, "ADD")
	equal(t, "ips", cnicall.IPs(r), "198.51.100.7/24 via 198.51.100.1")
	equal(t, "in the pod", addresses(t, n.pod, "net1"), "198.51.100.7/24")
	routes, _ := json.Marshal(r.Routes)
	equal(t, "routes", strings.Contains(string(routes), `{"dst":"198.18.0.0/16","gw":"198.51.100.1"}`) &&
		strings.Contains(string(routes), `{"dst":"198.19.0.0/16"}`), true)
	equal(t, "route", leavesBy(n.pod, "198.18.0.1", ""), "net1")
	equal(t, "dns", r.DNS.Domain, "ipam.example")
	for _, verb := range []string{"CHECK", "STATUS", "DEL"} {
		n.net.Must(t, verb)
	}
	// Without a list, GC must not tell IPAM that nothing is in use.
	n.net.Must(t, "GC")
	n.net.With(`{"cni.dev/valid-attachments": []}`).Must(t, "GC")
	equal(t, "calls", calls(), "ADD CHECK STATUS DEL GC")
	expect()

	r = n.net.With(`{"useInterfaceNetwork": true, "dns": {"domain": "own.example"}}`).Must(t, "ADD")
	equal(t, "ips", cnicall.IPs(r), "198.51.100.7/24 via 198.51.100.1, 192.0.2.10/24")
	equal(t, "dns", r.DNS.Domain, "own.example")
}

func TestFailedADDReleasesIPAM(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		answer string
		code   uint
		word   string
	}{
		{`{"code":11,"msg":"range is full"}`, 11, "range is full"},
		{`{"ips":[]}`, 6, "no address"},
		{`{"ips":[null]}`, 6, "no address"},
		{`not JSON`, 6, "IPAM plugin fake"},
		{`{"ips":[{"address":"198.51.100.7/24"}],"routes":[{"dst":"::/0","gw":"2001:db8::1"}]}`, 7, "routes[0].gateway"},
	} {
		n := newNode(t)
		calls := n.fakeIPAM(t, c.answer)
		expect := n.remember(t)
		n.net.Fails(t, "ADD", c.code, c.word)
		equal(t, "calls", calls(), "ADD DEL")
		expect()
	}
}
