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

// dpDaemon is the only code that knows how the device plugin is run.
type dpDaemon struct {
	process *cluster.Process
	socket  string
}

// dpStart starts an instance that reacts quickly, and waits until it is ready.
func dpStart(t testing.TB) *dpDaemon {
	t.Helper()
	return dpStartWith(t, "--health-grace", "2s", "--health-interval", "250ms", "--reconcile-interval", "1s")
}

func dpStartWith(t testing.TB, flags ...string) *dpDaemon {
	t.Helper()
	dir, err := os.MkdirTemp("/run", "probe")
	if err != nil {
		t.Fatal(err)
	}
	d := &dpDaemon{socket: dir + "/socket"}
	d.process = lab.Start(t, "niclend-device-plugin",
		append(flags, "--config", dpExamples+"pools.yaml", "--node-ip", cluster.NodeIP, "--probe-socket", d.socket)...)
	d.waitReady(t)
	return d
}

func (d *dpDaemon) waitReady(t testing.TB) {
	t.Helper()
	lab.Wait(t, "the device plugin to be ready", func() error {
		out, err := netlab.Current(t).Command("niclend-device-plugin", "--probe", "readyz", "--probe-socket", d.socket).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
}

func (d *dpDaemon) pid() int { return d.process.PID() }

// kill ends the instance with SIGKILL. dpStart starts the next.
func (d *dpDaemon) kill(t testing.TB) {
	t.Helper()
	d.process.Kill(t)
}

// replace does as a rolling update does: the old instance stops once the new one is ready.
func (d *dpDaemon) replace(t testing.TB) {
	t.Helper()
	next := dpStart(t)
	if status := d.process.Stop(t); status != 0 {
		t.Errorf("the device plugin ended with status %d", status)
	}
	next.process.WaitLog(t, "registered with kubelet")
	*d = *next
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
