package clustertest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/labs/internal/dhcplab"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

// draIPAMTemplate creates a class of the example's pool "storage" with an IPAM configuration, and a template of that name.
func draIPAMTemplate(t *testing.T, name, ipam string) {
	example, _, _ := strings.Cut(chartRead(t, filepath.Join(lab.RepoDir, "examples/dra/ipam.yaml")), "          ipam:")
	lab.ApplyYAML(t, strings.ReplaceAll(example, "storage-with-ipam", name)+"          ipam: "+ipam)
	lab.ApplyYAML(t, fmt.Sprintf("apiVersion: resource.k8s.io/v1\nkind: ResourceClaimTemplate\nmetadata: {name: %s}\n"+
		"spec: {spec: {devices: {requests: [{name: storage, exactly: {deviceClassName: %[1]s}}]}}}", name))
}

func draExpectAddress(t *testing.T, pod cluster.Pod, want string) {
	t.Helper()
	pod.WaitRunning(t)
	if got := pod.Exec(t, "ip -o -4 addr show net1; cat /run/niclend.dev/nics.json; ping -c1 -w30 198.18.100.1"); strings.Count(got, want) < 2 {
		t.Errorf("%s should have %s on its link and in its file:\n%s", pod.Name, want, got)
	}
}

// installWhereabouts does what that project's DaemonSet would, and returns a function that lists its allocations.
func installWhereabouts(t *testing.T) (allocations func() string) {
	lab.Apply(t, cluster.CNIBinDir+"/whereabouts-crds.yaml")
	lab.Run(t, "kubectl", "wait", "--for=condition=established", "crd/ippools.whereabouts.cni.cncf.io", "crd/overlappingrangeipreservations.whereabouts.cni.cncf.io")
	const dir = "/etc/cni/net.d/whereabouts.d"
	kubeconfig := strings.Replace(lab.Run(t, "kubectl", "config", "view", "--raw", "--minify"), "- context:\n", "- context:\n    namespace: kube-system\n", 1)
	draCheck(t, errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/kubeconfig", []byte(kubeconfig), 0o600),
		os.WriteFile(dir+"/whereabouts.conf", []byte(`{"kubernetes": {"kubeconfig": "`+dir+`/kubeconfig"}}`), 0o600)))
	t.Cleanup(func() { draCheck(t, os.RemoveAll(dir)) })
	return func() string {
		return lab.Run(t, "kubectl", "get", "ippools", "-A", "-o=jsonpath={.items[*].spec.allocations}")
	}
}

func TestDRAAddressesFromIPAM(t *testing.T) {
	storage := lab.AddNIC(t, cluster.NIC{Name: "storage0", Addrs: []string{"203.0.113.2/24"}, FarAddrs: []string{"203.0.113.1/24", "198.18.100.1/24"}})
	host := netlab.Current(t)
	host.IP(t, "route add 198.18.100.0/24 via 203.0.113.1")
	allocations, socket := installWhereabouts(t), dhcplab.StartDaemon(t, cluster.CNIBinDir, host)
	const hostLocalDir = "/var/lib/cni/networks/storage-with-ipam"
	t.Cleanup(func() { draCheck(t, os.RemoveAll(hostLocalDir)) }) // or a second run goes on from the last address
	leases := func() []string {
		held, _ := filepath.Glob(hostLocalDir + "/203.*") // only a bad pattern is an error
		return held
	}
	driver := startDRA(t, draExamplePools)
	lab.Apply(t, "examples/dra/ipam.yaml")
	draIPAMTemplate(t, "static", `{type: static, addresses: [{address: 203.0.113.50/24}]}`)
	draIPAMTemplate(t, "whereabouts", `{type: whereabouts, range: 203.0.113.0/24, range_start: 203.0.113.60}`)
	draIPAMTemplate(t, "dhcp", `{type: dhcp, daemonSocketPath: `+socket+`}`)

	first := lab.RunPod(t, draPod("first", "storage-with-ipam"))
	pods := map[string]cluster.Pod{
		"203.0.113.100/24": first,
		"203.0.113.101/24": lab.CreatePod(t, draPod("second", "storage-with-ipam")),
		"203.0.113.50/24":  lab.CreatePod(t, draPod("static", "static")),
		"203.0.113.60/24":  lab.CreatePod(t, draPod("whereabouts", "whereabouts")),
	}
	for address, pod := range pods {
		draExpectAddress(t, pod, address)
	}
	// The plugins have run on the node's root, not in the driver's container.
	if held := leases(); len(held) != 2 || !strings.Contains(allocations(), "default/whereabouts") {
		t.Errorf("host-local holds %v, and whereabouts %s", held, allocations())
	}
	t.Log("the pods end while the driver is dead")
	driver.kill(t)
	for _, pod := range pods {
		lab.Run(t, "kubectl", "delete", "pod", pod.Name, "--wait=false")
	}
	driver.start(t)
	lab.Wait(t, "the addresses to be released", func() error {
		if held := leases(); len(held) > 0 || strings.Contains(allocations(), "default/") {
			return fmt.Errorf("host-local holds %v, and whereabouts %s", held, allocations())
		}
		return nil
	})

	t.Log("the DHCP server is slow")
	pod := lab.CreatePod(t, draPod("dhcp", "dhcp"))
	pod.WaitEvent(t, "unresolvable CDI devices")
	server := dhcplab.Serve(t, "dnsmasq", netlab.At(t, cluster.SwitchNetns), storage.Name, "203.0.113.70", "203.0.113.70")
	draExpectAddress(t, pod, "203.0.113.70/24")
	pod.Delete(t)
	server.Await(t, "DHCPRELEASE", 1)
}
