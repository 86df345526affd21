package clustertest

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
)

func TestLabVersion(t *testing.T) {
	want := "v" + cmp.Or(os.Getenv("NICLEND_KUBERNETES"), "1.34") + "."
	if kubelet := lab.Node(t).Status.NodeInfo.KubeletVersion; !strings.HasPrefix(kubelet, want) || kubelet != "v"+lab.Version.String() {
		t.Errorf("kubelet is %s and the API server %s, want %s", kubelet, lab.Version, want)
	}
	metrics := lab.Run(t, "kubectl", "get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/metrics")
	for _, gate := range []string{"ResourceHealthStatus", "DRAExtendedResource"} {
		on := regexp.MustCompile(`kubernetes_feature_enabled{name="` + gate + `".*} 1`).MatchString(metrics)
		if on != lab.AtLeast("1.37") {
			t.Errorf("feature %s is on: %t", gate, on)
		}
	}
}

func TestLabPod(t *testing.T) {
	pod := lab.RunPod(t, cluster.NewPod("plain"))
	if ips := pod.Get(t).Status.PodIPs; len(ips) != 2 {
		t.Errorf("pod IPs are %v, want one of each family", ips)
	}
	pod.Exec(t, "ping -c1 -w30 "+cluster.NodeIP+" && ping -c1 -w30 "+cluster.NodeIPv6)
	if _, err := pod.TryExec("false"); err == nil {
		t.Error("a failed command gave no error")
	}
	if got := pod.Exec(t, "cat /proc/sys/net/ipv6/conf/default/accept_dad"); got != "1\n" {
		t.Errorf("default accept_dad in the pod is %q, want the kernel's 1", got)
	}

	sandbox := pod.Sandbox(t)
	byPath, err := os.Stat(sandbox.Netns)
	if err != nil {
		t.Fatal(err)
	}
	if byPID, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", sandbox.PID)); err != nil || !os.SameFile(byPath, byPID) {
		t.Fatalf("process %d is not in %s: %v", sandbox.PID, sandbox.Netns, err)
	}
	if err := syscall.Kill(sandbox.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	pod.WaitEvent(t, "SandboxChanged")
	next := pod.NextSandbox(t, sandbox)
	pod.Delete(t)
	if _, err := os.Stat(next.Netns); err == nil {
		t.Errorf("%s outlived its pod", next.Netns)
	}
}

func TestLabNICs(t *testing.T) {
	far := []string{"192.0.2.1/24", "2001:db8::1/64"}
	a := lab.AddNIC(t, cluster.NIC{Name: "lab0", Segment: "labnet", FarAddrs: far, Addrs: []string{"192.0.2.2/24", "2001:db8::2/64"}})
	lab.AddNIC(t, cluster.NIC{Name: "lab1", Segment: "labnet", FarAddrs: far})
	for _, on := range []bool{false, true} {
		a.SetCarrier(t, on)
		lab.Wait(t, fmt.Sprint("carrier ", on), func() error {
			if link, err := net.InterfaceByName(a.Name); err != nil || (link.Flags&net.FlagRunning != 0) != on {
				return fmt.Errorf("link %v, error %w", link, err)
			}
			return nil
		})
	}
	lab.Run(t, "busybox", "ping", "-c1", "-w30", "192.0.2.1")
	lab.Run(t, "busybox", "ping", "-c1", "-w30", "2001:db8::1")
	a.Unplug(t)
	if _, err := net.InterfaceByName(a.Name); err == nil {
		t.Error("the NIC is still there")
	}
}

func TestLabProcess(t *testing.T) {
	p := lab.Start(t, "busybox", "sh", "-c", "trap 'exit 7' TERM; echo started; while sleep 0.1; do :; done")
	p.WaitLog(t, "started")
	if code := p.Stop(t); code != 7 {
		t.Errorf("exit code %d, want 7", code)
	}
	p.Start(t)
	p.WaitLog(t, "started\nstarted")
	if p.Kill(t); p.Running() {
		t.Error("it runs after Kill")
	}
	lab.Run(t, "helm", "list")
	lab.Run(t, "promtool", "--version")
}

func TestLabRestarts(t *testing.T) {
	old := lab.RunPod(t, cluster.NewPod("old"))
	before := old.Sandbox(t)
	lab.Kubelet.Restart(t)
	t.Run("required plugin", func(t *testing.T) {
		lab.SetNRI(t, cluster.NRI{Timeout: time.Second, RequiredPlugins: []string{"absent-plugin"}})
		lab.CreatePod(t, cluster.NewPod("held")).WaitEvent(t, "absent-plugin")
	})
	lab.RunPod(t, cluster.NewPod("new"))
	if after := old.Sandbox(t); after != before {
		t.Errorf("the sandbox was %v and is %v", before, after)
	}
}

func TestLabNodeIsAsTheNewKubeletReportsIt(t *testing.T) {
	args, before := lab.Kubelet.Args, lab.Node(t).Status.Capacity.Pods().Value()
	t.Cleanup(func() { lab.Kubelet.Args = args })
	expectAfterRestart := func(pods int64) {
		lab.Kubelet.Args = append(slices.Clone(args), fmt.Sprint("--max-pods=", pods))
		lab.Kubelet.Restart(t)
		if got := lab.Node(t).Status.Capacity.Pods().Value(); got != pods {
			t.Errorf("the node takes %d pods, want %d", got, pods)
		}
	}
	expectAfterRestart(before + 1)
	expectAfterRestart(before)
}

func TestLabSetCNI(t *testing.T) {
	lab.SetCNI(t, `{"cniVersion":"1.0.0","name":"other","type":"ptp","ipam":{"type":"host-local","subnet":"203.0.113.0/24"}}`)
	if ip := lab.RunPod(t, cluster.NewPod("other")).Get(t).Status.PodIP; !strings.HasPrefix(ip, "203.0.113.") {
		t.Errorf("the pod has %s, which is not from the test's network", ip)
	}
}

func TestLabDaemonSet(t *testing.T) {
	kubectl, err := exec.LookPath("kubectl")
	if err == nil {
		kubectl, err = filepath.EvalSymlinks(kubectl)
	}
	if err != nil {
		t.Fatal(err)
	}
	lab.Apply(t, "internal/testutil/labs/clustertest/testdata/lab-daemonset.yaml")
	daemon := lab.FindPod(t, "kube-system", "app=lab-daemon")
	daemon.WaitRunning(t)

	// With no kubeconfig, kubectl uses the pod's service account and the service address.
	inPod := "/host" + kubectl
	if got := daemon.Exec(t, inPod+" get nodes -o name"); got != "node/"+cluster.NodeName+"\n" {
		t.Errorf("the daemon sees the nodes %q", got)
	}
	if _, err := daemon.TryExec("sh", "-c", inPod+" get secrets"); err == nil || !strings.Contains(err.Error(), "system:serviceaccount:kube-system:lab-daemon") {
		t.Errorf("reading secrets gave %v, want a refusal of the daemon's account", err)
	}

	// The daemon has the node's links and processes, and sees a namespace that is mounted after its start.
	sandbox := lab.RunPod(t, cluster.NewPod("later")).Sandbox(t)
	daemon.Exec(t, fmt.Sprintf("ip link show %s && test %s -ef /proc/%d/ns/net", cluster.ManagementNIC, sandbox.Netns, sandbox.PID))
}
