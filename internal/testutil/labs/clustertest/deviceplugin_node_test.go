package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/netnsmove"
)

const (
	dpExamples = "examples/deviceplugin/"
	dpResource = "amd.com/nic"
	dpNetwork  = "amd-host-device-nad-nic"
)

// dpDaemon is the device plugin, as the chart runs it.
type dpDaemon struct {
	*cluster.Daemon
	release *cluster.Release
}

// dpStart installs a plugin that reacts quickly, and waits until it is ready.
func dpStart(t testing.TB) dpDaemon {
	t.Helper()
	return dpStartWith(t, "--health-grace=2s", "--health-interval=250ms", "--reconcile-interval=1s")
}

func dpStartWith(t testing.TB, flags ...string) dpDaemon {
	t.Helper()
	release := installOnly(t, "devicePlugin", flags, "--set-file=devicePlugin.config="+dpExamples+"pools.yaml")
	d := dpDaemon{release.Daemon("device-plugin"), release}
	d.Start(t)
	return d
}

// replace does a rolling update.
func (d dpDaemon) replace(t testing.TB) {
	t.Helper()
	d.release.Roll(t, func() {}, d.Daemon)
	waitLog(t, d.Pod(), "registered with kubelet")
}

// dpRail is a NIC on a /31 and a /64, with a route to an address behind its gateway.
type dpRail struct {
	cluster.NIC
	own, gateway, own6, gateway6, behind string
}

func dpAddRails(t testing.TB, n int) (rails []dpRail) {
	t.Helper()
	for i := range n {
		r := dpRail{
			own: fmt.Sprintf("192.0.2.%d", 2*i+3), gateway: fmt.Sprintf("192.0.2.%d", 2*i+2), behind: fmt.Sprintf("198.18.%d.1", i),
			own6: fmt.Sprintf("2001:db8:%d::2", i+1), gateway6: fmt.Sprintf("2001:db8:%d::1", i+1),
		}
		r.NIC = lab.AddNIC(t, cluster.NIC{
			Name: fmt.Sprint("rail", i), MTU: 9000, Addrs: []string{r.own + "/31", r.own6 + "/64"},
			FarAddrs: []string{r.gateway + "/31", r.gateway6 + "/64", r.behind + "/32"},
		})
		netlab.Current(t).IP(t, fmt.Sprintf("route add 198.18.%d.0/24 via %s dev %s metric 50", i, r.gateway, r.Name))
		rails = append(rails, r)
	}
	return rails
}

// expectIn checks that the rail is the pod's interface, with its addresses, and passes traffic.
func (r dpRail) expectIn(t testing.TB, pod cluster.Pod, name string) {
	t.Helper()
	got := pod.Exec(t, "ip -o addr show dev "+name)
	if !strings.Contains(got, " "+r.own+"/31 ") || !strings.Contains(got, " "+r.own6+"/64 ") {
		t.Errorf("%s of pod %s should have the addresses of %s:\n%s", name, pod.Name, r.Name, got)
	}
	pod.Exec(t, fmt.Sprintf("ping -c1 -w30 -I %[1]s %[2]s && ping -c1 -w30 -I %[1]s %[3]s", name, r.gateway, r.gateway6))
}

// expectRoutedIn is expectIn for a rail that also leads beyond its gateway.
func (r dpRail) expectRoutedIn(t testing.TB, pod cluster.Pod, name string) {
	t.Helper()
	r.expectIn(t, pod, name)
	// The switch would also answer a packet that went by eth0.
	if got := pod.Exec(t, "ip route get "+r.behind+" from "+r.own); !strings.Contains(got, "via "+r.gateway+" dev "+name) {
		t.Errorf("packets from %s go %s", r.own, got)
	}
	pod.Exec(t, "ping -c1 -w30 -I "+r.own+" "+r.behind)
}

// dpRemember returns a check that the node is as it is now, with no loan left.
func dpRemember(t testing.TB) (expectAsBefore func()) {
	t.Helper()
	// An earlier test's pod may still have its eth0.
	memory := oracle.Remember(t, netlab.Current(t).Path, oracle.IgnoreLinks("veth*"))
	return func() {
		t.Helper()
		lab.Wait(t, "the node to be as it was", func() error {
			if left, _ := filepath.Glob(netnsmove.DefaultStateDir + "/loans/*.json"); len(left) > 0 {
				return fmt.Errorf("records are left: %q", left)
			}
			return memory.Wait(0)
		})
	}
}

// dpPod describes a pod like that of pod.yaml, with n NICs.
func dpPod(name string, n int) *corev1.Pod {
	pod := cluster.NewPod(name)
	pod.Annotations["k8s.v1.cni.cncf.io/networks"] = strings.Repeat(dpNetwork+",", n-1) + dpNetwork
	pod.Spec.Containers[0].Resources.Limits[dpResource] = *resource.NewQuantity(int64(n), resource.DecimalSI)
	return pod
}

// dpShow prints a step of "make demo-cluster".
func dpShow(title, text string) {
	if os.Getenv("NICLEND_DEMO") != "" {
		fmt.Printf("\n%s\n    %s\n", title, strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    "))
	}
}
