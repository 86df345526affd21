package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

// dpNetworkOf is a shell command that prints the addresses and routes of the links that match a pattern.
func dpNetworkOf(pattern string) string {
	return fmt.Sprintf(`ip -o addr | awk '$2 ~ /%[1]s/ && /global/ {print $2, $4}' | sort; ip route | grep 'dev %[1]s' | sort`, pattern)
}

// This is also "make demo-cluster".
func TestDevicePluginTwoNICs(t *testing.T) {
	rails := dpAddRails(t, 2)
	expectAsBefore := dpRemember(t)
	onNode := func() string {
		return lab.Run(t, "busybox", "sh", "-c", strings.ReplaceAll(dpNetworkOf("rail"), "ip ", "busybox ip "))
	}
	dpShow("The node has two spare NICs:", onNode())
	dpStart(t)
	lab.WaitAllocatable(t, dpResource, 2)
	dpShow("The device plugin offers them:", lab.Run(t, "niclend-device-plugin", "--check", "--config", dpExamples+"pools.yaml"))

	lab.Apply(t, dpExamples+"network.yaml")
	lab.Apply(t, dpExamples+"pod.yaml")
	pod := lab.Pod("two-nics")
	status := pod.WaitRunning(t).Annotations["k8s.v1.cni.cncf.io/network-status"]
	for i, rail := range rails {
		rail.expectIn(t, pod, fmt.Sprint("net", i+1))
		if netlab.Current(t).HasLink(t, rail.Name) || !strings.Contains(status, `"`+rail.own+`"`) {
			t.Errorf("%s is still on the node, or not in network-status: %s", rail.Name, status)
		}
	}
	env := pod.Exec(t, "env | grep ^PCIDEVICE | LC_ALL=C sort")
	const want = `PCIDEVICE_AMD_COM_NIC=rail0,rail1
PCIDEVICE_AMD_COM_NIC_0=rail0
PCIDEVICE_AMD_COM_NIC_1=rail1
PCIDEVICE_AMD_COM_NIC_INFO={"rail0":{"generic":{"deviceID":"rail0"}},"rail1":{"generic":{"deviceID":"rail1"}}}
`
	if env != want {
		t.Errorf("the pod's variables are\n%swant\n%s", env, want)
	}
	dpShow("The pod of "+dpExamples+"pod.yaml asks for both, and reaches the network through each:", pod.Exec(t, dpNetworkOf("net")))
	dpShow("Its container is told which they are:", env)
	if os.Getenv("NICLEND_DEMO") != "" {
		dpShow("niclend status:", lab.Run(t, "niclend", "status"))
	}

	pod.Delete(t)
	expectAsBefore()
	dpShow("The pod is deleted, and a comparison of all the node's network state finds no difference:", onNode())
}

func TestDevicePluginChainedSBR(t *testing.T) {
	rails := dpAddRails(t, 2)
	expectAsBefore := dpRemember(t)
	dpStart(t)
	lab.WaitAllocatable(t, dpResource, 2)
	lab.Apply(t, dpExamples+"network-sbr.yaml")
	lab.Apply(t, dpExamples+"pod.yaml")
	pod := lab.Pod("two-nics")
	pod.WaitRunning(t)
	for i, rail := range rails {
		rail.expectRoutedIn(t, pod, fmt.Sprint("net", i+1)) // by sbr's default route
	}
	pod.Delete(t)
	expectAsBefore()
}

func TestDevicePluginPrimaryNetwork(t *testing.T) {
	lab.AddNIC(t, cluster.NIC{Name: "spare0", Addrs: []string{"192.0.2.2/24"}, FarAddrs: []string{"192.0.2.1/24", "198.18.0.1/32"}})
	netlab.Current(t).IP(t, "route add default via 192.0.2.1 dev spare0 metric 500")
	expectAsBefore := dpRemember(t)
	config, err := os.ReadFile(filepath.Join(lab.RepoDir, dpExamples, "primary.conflist"))
	if err != nil {
		t.Fatal(err)
	}
	lab.SetCNI(t, string(config))
	lab.Apply(t, dpExamples+"plain-pod.yaml")
	pod := lab.Pod("plain")
	if ip := pod.WaitRunning(t).Status.PodIP; ip != "192.0.2.2" {
		t.Errorf("podIP is %q, want the NIC's address", ip)
	}
	pod.Exec(t, "ping -c1 -w30 198.18.0.1 && ping -c1 -w30 127.0.0.1")
	pod.Delete(t)
	expectAsBefore()
}

func TestDevicePluginWaitingPod(t *testing.T) {
	rails := dpAddRails(t, 2)
	expectAsBefore := dpRemember(t)
	dpStart(t)
	lab.WaitAllocatable(t, dpResource, 2)
	lab.Apply(t, dpExamples+"network-routes.yaml")
	first := lab.RunPod(t, dpPod("first", 2))
	had := first.Exec(t, dpNetworkOf("net"))
	first.Exec(t, "ip addr flush dev net1; ip addr add 203.0.113.9/24 dev net2; ip link set net2 mtu 1300")

	lab.Apply(t, dpExamples+"pod.yaml")
	second := lab.Pod("two-nics")
	second.WaitEvent(t, "Insufficient "+dpResource)
	if pod := second.Get(t); pod.Status.Phase != corev1.PodPending || pod.Spec.NodeName != "" {
		t.Fatalf("with no NIC free, the pod is %s on node %q", pod.Status.Phase, pod.Spec.NodeName)
	}
	first.Delete(t)
	second.WaitRunning(t)
	if has := second.Exec(t, dpNetworkOf("net")); has != had || !strings.Contains(has, "198.18.1.0/24 via") {
		t.Errorf("the first pod had\n%sand the second has\n%s", had, has)
	}
	rails[0].expectRoutedIn(t, second, "net1")
	rails[1].expectRoutedIn(t, second, "net2")
	second.Delete(t)
	expectAsBefore()
}

func TestDevicePluginDisruptions(t *testing.T) {
	rails := dpAddRails(t, 3)
	expectAsBefore := dpRemember(t)
	plugin := dpStart(t)
	lab.WaitAllocatable(t, dpResource, 3)
	lab.Apply(t, dpExamples+"network-routes.yaml")
	lab.Apply(t, dpExamples+"pod.yaml")
	pod := lab.Pod("two-nics")
	pod.WaitRunning(t)
	railsOf := func(pod cluster.Pod) (own []dpRail) {
		ids := strings.Split(strings.TrimSpace(pod.Exec(t, "echo $PCIDEVICE_AMD_COM_NIC")), ",")
		return slices.DeleteFunc(slices.Clone(rails), func(r dpRail) bool { return !slices.Contains(ids, r.Name) })
	}
	held, sandbox := railsOf(pod), pod.Sandbox(t)
	expectWhole := func(after string) {
		t.Helper()
		t.Log("after", after)
		plugin.Start(t) // only waits
		lab.WaitAllocatable(t, dpResource, 3)
		if capacity := lab.Node(t).Status.Capacity[dpResource]; capacity.Value() != 3 {
			t.Errorf("capacity is %d", capacity.Value())
		}
		if now := pod.Sandbox(t); now != sandbox {
			t.Errorf("the sandbox was replaced: %v, then %v", sandbox, now)
		}
		lab.Wait(t, "the container to run", func() error { _, err := pod.TryExec("true"); return err })
		held[0].expectRoutedIn(t, pod, "net1")
		held[1].expectRoutedIn(t, pod, "net2")
	}

	plugin.Kill(t)
	lab.WaitAllocatable(t, dpResource, 0)
	plugin.Start(t)
	expectWhole("the plugin was killed")
	plugin.replace(t)
	expectWhole("a rolling update")
	lab.Kubelet.Restart(t)
	expectWhole("kubelet restarted")
	lab.Containerd.Restart(t)
	expectWhole("containerd restarted")
	if restarts := pod.WaitRunning(t).Status.ContainerStatuses[0].RestartCount; restarts != 0 {
		t.Errorf("the container was restarted %d times", restarts)
	}

	if err := syscall.Kill(sandbox.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	sandbox = pod.NextSandbox(t, sandbox)
	pod.Wait(t, "restarted", func(p *corev1.Pod) bool {
		return p.Status.ContainerStatuses[0].RestartCount > 0 && p.Status.ContainerStatuses[0].Ready
	})
	expectWhole("the pause process was killed")

	// The successor may well be admitted before the forced pod has given the last NIC back.
	forced := lab.RunPod(t, dpPod("forced", 1))
	last := railsOf(forced)[0]
	last.expectRoutedIn(t, forced, "net1")
	forced.ForceDelete(t)
	successor := lab.RunPod(t, dpPod("successor", 1))
	last.expectRoutedIn(t, successor, "net1")
	expectWhole("a pod was force-deleted")

	held[0].SetCarrier(t, false)
	lab.WaitAllocatable(t, dpResource, 2)
	held[0].SetCarrier(t, true)
	expectWhole("carrier dropped in the pod")

	successor.ForceDelete(t)
	pod.Delete(t)
	expectAsBefore()
}

func TestDevicePluginReturnsWithoutDEL(t *testing.T) {
	rail := dpAddRails(t, 1)[0]
	expectAsBefore := dpRemember(t)
	dpStart(t)
	lab.WaitAllocatable(t, dpResource, 1)
	labWriteFile(t, cluster.CNIBinDir+"/no-del", "#!/bin/sh\n[ $CNI_COMMAND = DEL ] || exec "+cluster.CNIBinDir+"/niclend-cni\n")
	lab.ApplyYAML(t, labDefinition(dpNetwork, "k8s.v1.cni.cncf.io/resourceName: "+dpResource, `{"cniVersion":"1.0.0","type":"no-del"}`))
	pod := lab.RunPod(t, dpPod("careless", 1))
	rail.expectRoutedIn(t, pod, "net1")

	// Hardware would go home when the namespace ends; a veth would end with it.
	namespace, err := os.Open(pod.Sandbox(t).Netns)
	if err != nil {
		t.Fatal(err)
	}
	defer namespace.Close()
	pod.Delete(t)
	expectAsBefore()
	lab.WaitAllocatable(t, dpResource, 1)
}
