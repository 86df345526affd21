package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/wiretest"
)

const (
	nriExamples = "examples/nri/"
	nriCRD      = "adapters/deploy/chart/crds/niclend.dev_podnetworkprofiles.yaml"
)

// nriDaemon is the only code that knows how the NRI plugin is run.
type nriDaemon struct {
	process *cluster.Process
	socket  string
}

// nriInstall installs the CRD and starts the plugin under its service account,
// with only the capabilities that the manual names.
func nriInstall(t *testing.T) *nriDaemon {
	t.Helper()
	lab.Apply(t, nriCRD)
	lab.Apply(t, nriExamples+"rbac.yaml")
	config, err := clientcmd.LoadFromFile(cluster.Kubeconfig)
	nriMust(t, err)
	token := strings.TrimSpace(lab.Run(t, "kubectl", "create", "token", "-n", "kube-system", "niclend-nri"))
	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: token}
	}
	dir, err := os.MkdirTemp("/run", "nri")
	nriMust(t, err)
	nriMust(t, clientcmd.WriteToFile(*config, dir+"/kubeconfig"))
	d := &nriDaemon{socket: dir + "/socket"}
	d.process = lab.Command(t, "setpriv", "--bounding-set=-all,+net_admin,+sys_admin", "--inh-caps=-all",
		"niclend-nri", "--kubeconfig", dir+"/kubeconfig", "--node-name", cluster.NodeName, "--probe-socket", d.socket)
	d.start(t)
	return d
}

// start starts the plugin, unless it runs, and waits until it is ready.
func (d *nriDaemon) start(t *testing.T) {
	t.Helper()
	d.process.Start(t)
	lab.Wait(t, "the NRI plugin to be ready", func() error {
		out, err := netlab.Current(t).Command("niclend-nri", "--probe", "readyz", "--probe-socket", d.socket).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
}

// stop ends the plugin with SIGTERM, and keeps it down until start.
func (d *nriDaemon) stop(t *testing.T) {
	t.Helper()
	if status := d.process.Stop(t); status != 0 {
		t.Errorf("the NRI plugin ended with status %d", status)
	}
}

func nriMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// nriExamplePod reads pod.yaml, for tests that add to it.
func nriExamplePod(t *testing.T) *corev1.Pod {
	data, err := os.ReadFile(filepath.Join(lab.RepoDir, nriExamples, "pod.yaml"))
	nriMust(t, err)
	var pod corev1.Pod
	nriMust(t, yaml.UnmarshalStrict(data, &pod))
	return &pod
}

func nriProfile(name, spec string) string {
	return fmt.Sprintf("apiVersion: niclend.dev/v1alpha1\nkind: PodNetworkProfile\nmetadata: {name: %s}\nspec: %s\n", name, spec)
}

// nriEnd is a running pod as one end of connections.
type nriEnd struct {
	cluster.Pod
	ns  *netlab.NS
	ips []string
}

// nriServe waits for a pod and serves ports in its namespace.
func nriServe(t *testing.T, pod cluster.Pod, ports ...int) nriEnd {
	t.Helper()
	end := nriEnd{Pod: pod}
	for _, ip := range pod.WaitRunning(t).Status.PodIPs {
		end.ips = append(end.ips, ip.IP)
	}
	if len(end.ips) != 2 {
		t.Fatalf("pod IPs are %v, want one of each family", end.ips)
	}
	end.ns = netlab.At(t, pod.Sandbox(t).Netns)
	wiretest.Serve(t, end.ns, ports...)
	return end
}

// at gives a port of the primary interface, in both families.
func (e nriEnd) at(port int) []string {
	return []string{fmt.Sprintf("%s:%d", e.ips[0], port), fmt.Sprintf("[%s]:%d", e.ips[1], port)}
}

// nriBecomes waits until some targets can be connected to and others are silent.
func nriBecomes(t *testing.T, from *netlab.NS, open, shut []string) {
	t.Helper()
	lab.Wait(t, fmt.Sprint(open, " to be open and ", shut, " silent"), func() error {
		if err := wiretest.Open(from, open...); err != nil {
			return err
		}
		return wiretest.Shut(from, shut...)
	})
}

// nriIs is nriBecomes without the wait.
func nriIs(t *testing.T, from *netlab.NS, open, shut []string) {
	t.Helper()
	nriMust(t, wiretest.Open(from, open...))
	nriMust(t, wiretest.Shut(from, shut...))
}
