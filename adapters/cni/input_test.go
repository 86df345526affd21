package cni_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/cnicall"
)

// Each ADD is refused by name, the DEL that follows succeeds, and nothing has changed.
func TestBadConfiguration(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.AddNIC("nic1", "198.51.100.10/24", "")
	n.AddNIC("twin", "", "")
	n.Host.IP(t, "link set nic1 address 02:00:00:00:00:01; link set twin address 02:00:00:00:00:01")
	expect := n.remember(t)
	for _, c := range []struct {
		config string
		code   uint
		words  string
	}{
		{`{"device": 7}`, 6, "device 7"},
		{`{"device": null}`, 7, "deviceID resourceName"},
		{`{"device": "absent0"}`, 100, "absent0"},
		{`{"device": "a/b"}`, 7, "device a/b"},
		{`{"device": "lo"}`, 102, "lo"},
		{`{"device": "mgmt0"}`, 101, "mgmt0 default allowProtected"},
		{`{"device": null, "hwaddr": "02:00:00:00:00:01"}`, 7, "nic1 twin"},
		{`{"device": null, "hwaddr": "02:00"}`, 7, "hwaddr 02:00"},
		{`{"device": null, "pciBusID": "nic0"}`, 7, "pciBusID nic0"},
		{`{"device": null, "deviceID": "0000:zz:00.0"}`, 7, "deviceID 0000:zz:00.0"},
		{`{"device": null, "kernelpath": "/etc"}`, 7, "kernelpath /etc"},
		{`{"name": "../x"}`, 7, "name ../x"},
		{`{"useInterfaceNetwork": "yes"}`, 6, "useInterfaceNetwork yes"},
		{`{"useInterfaceNetwrok": true}`, 2, "useInterfaceNetwrok useInterfaceNetwork"},
		{`{"niclned": {}}`, 2, `niclned "niclend"`},
		{`{"type": "host-device", "nicland": {}}`, 2, `nicland "niclend"`},
		{`{"allowProtected": true}`, 2, "allowProtected niclend"},
		{`{"niclend": {"alowProtected": true}}`, 2, "alowProtected allowProtected"},
		{`{"niclend": {"config": {"routes": [{"destination": "::/0", "gatewy": "::1"}]}}}`, 2, "gatewy gateway"},
		{`{"niclend": {"config": {"mtu": "big"}}}`, 6, "mtu big"},
		{`{"niclend": {"config": {"addresses": ["192.0.2.300/24"]}}}`, 7, "addresses[0] 192.0.2.300/24"},
		{`{"niclend": {"config": {"name": "net9"}}}`, 7, "name net9"},
		{`{"niclend": {"config": {"vf": {"vlan": 7}}}}`, 7, "vf"},
		{`{"niclend": {"child": {"kind": "bond"}}}`, 7, "kind bond"},
		{`{"niclend": {"daemonProtocols": "bgp,frr"}}`, 7, "daemonProtocols frr"},
		{`{"niclend": {"ownerWait": "10"}}`, 7, "ownerWait duration"},
		{`{"niclend": {"protectedAddresses": ["node"]}}`, 7, "protectedAddresses[0] node"},
		{`{"niclend": {"protectedAddresses": [" 192.0.2.10"]}}`, 101, "192.0.2.10"},
		{`{"niclend": {"logFile": "cni.log"}}`, 7, "logFile cni.log"},
		{`{"ipam": {"type": "absent"}}`, 7, "ipam.type absent"},
		{`{"ipam": {"type": "../../bin/true"}}`, 7, "ipam.type ../../bin/true"},
		{`{"prevResult": {"interfaces": [null]}}`, 6, "prevResult"},
		{`{"runtimeConfig": {"ips": ["soon"]}}`, 7, "runtimeConfig.ips soon"},
		{`{"runtimeConfig": {"mac": "soon"}}`, 7, "runtimeConfig mac soon"},

		// What a pod's author can send.
		{`{"device": null, "runtimeConfig": {"deviceID": "nic1"}}`, 7, "nic1 podMayChoose"},
		{`{"device": null, "runtimeConfig": {"deviceID": "nic1"}, "niclend": {"podMayChoose": ["nic0"]}}`, 7, "nic1 podMayChoose"},
		{`{"device": null, "runtimeConfig": {"deviceID": "nic1"}, "pciBusID": "0000:44:00.0"}`, 7, "nic1 podMayChoose"},
		{`{"device": null, "runtimeConfig": {"deviceID": "nic1"}, "deviceID": "nic0", "niclend": {"podMayChoose": ["nic1"]}}`, 7, "nic1 nic0"},
		{`{"device": null, "args": {"cni": {"device": "nic1", "deviceID": "nic1"}}}`, 7, "names no NIC"},
		{`{"device": "mgmt0", "args": {"cni": {"niclend": {"allowProtected": true}}}, "runtimeConfig": {"niclend": {"allowProtected": true}}}`, 101, "mgmt0"},
	} {
		t.Run(c.config, func(t *testing.T) {
			net := n.net.With(c.config)
			net.Fails(t, "ADD", c.code, strings.Fields(c.words)...)
			net.Must(t, "DEL")
		})
	}
	expect()
}

func TestBadEnvironment(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	expect := n.remember(t)
	file := filepath.Join(t.TempDir(), "plain")
	write(t, file, "")
	calls := n.fakeIPAM(t, allocation)
	for _, c := range []struct {
		id, netns, ifName string
		code              uint
		words             string
	}{
		{"../x", n.pod.Path, "net1", 4, "CNI_CONTAINERID ../x"},
		{"", "", "net1", 4, "CNI_CONTAINERID CNI_NETNS"},
		{"pod", n.pod.Path, "sixteen-letters0", 4, "CNI_IFNAME sixteen-letters0"},
		{"pod", n.pod.Path, "net%d", 4, "CNI_IFNAME net%d"},
		{"pod", n.Host.Path, "net1", 8, "CNI_NETNS host's " + n.Host.Path},
		{"pod", file, "net1", 8, "CNI_NETNS " + file},
		{"pod", "/proc/self/ns/mnt", "net1", 8, "CNI_NETNS /proc/self/ns/mnt"},
		{"pod", "/absent", "net1", 8, "CNI_NETNS /absent"},
	} {
		net := n.net
		net.ContainerID, net.Netns, net.IfName = c.id, c.netns, c.ifName
		net.Fails(t, "ADD", c.code, strings.Fields(c.words)...)
	}
	equal(t, "IPAM calls", calls(), "")
	n.net.Fails(t, "ATTACH", 4, "ATTACH")
	expect()
}

func TestVersions(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	out, _ := n.net.Send("VERSION", "")
	equal(t, "VERSION", string(out), `{"cniVersion":"1.1.0","supportedVersions":["0.1.0","0.2.0","0.3.0","0.3.1","0.4.0","1.0.0","1.1.0"]}`+"\n")
	for verb, version := range map[string]string{"ADD": "0.5.0", "DEL": "9.0.0", "CHECK": "0.3.1", "GC": "1.0.0", "STATUS": "1.0.0"} {
		n.net.With(`{"cniVersion": "`+version+`"}`).Fails(t, verb, 1, version, verb)
	}
}

func TestRawInput(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	expect := n.remember(t)
	for _, stdin := range []string{"", "[]", `{"name": "rail",`, n.net.Stdin() + "x", `{"x": "` + strings.Repeat("x", 2<<20) + `"}`} {
		for _, verb := range []string{"ADD", "DEL"} {
			_, failure := n.net.Send(verb, stdin)
			cnicall.Expect(t, failure, 6, "network configuration")
		}
	}
	foreign := n.net.With(`{"capabilities": {"portMappings": true}, "runtimeConfig": {"portMappings": []}, "kubeconfig": "/x", "master": "eth0",
		"mtu": 1300, "ipMasq": true, "deviceType": "netdevice", "resourceName": "amd.com/nic", "cniVersions": ["1.1.0"]}`)
	for _, stdin := range []string{
		"\uFEFF" + strings.ReplaceAll(n.net.Stdin(), ",", ",\r\n"),
		foreign.Stdin(),
		n.net.With(`{"type": "host-device", "devices": "host-device ignores this", "DPDKMode": false}`).Stdin(),
	} {
		if _, failure := n.net.Send("ADD", stdin); failure != nil {
			t.Errorf("%s: %v", stdin, failure)
		}
		equal(t, "in the pod", n.pod.HasLink(t, "net1"), true)
		n.net.Must(t, "DEL")
	}
	expect()
}

// Each call pays for the start-up of everything that is linked.
func TestLinksLittle(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", mainPackage).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "niclend/netnsmove\n") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for pkg := range strings.FieldsSeq(string(out)) {
		for _, heavy := range []string{"k8s.io", "grpc", "protobuf", "cobra", "opentelemetry", "prometheus", "net/http", "crypto/tls"} {
			if strings.Contains(pkg, heavy) {
				t.Errorf("niclend-cni links %s", pkg)
			}
		}
	}
}
