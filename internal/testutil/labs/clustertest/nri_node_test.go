package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/wiretest"
)

const (
	nriExamples = "examples/nri/"
	nriCRD      = "adapters/deploy/chart/crds/niclend.dev_podnetworkprofiles.yaml"
)

// nriInstall installs the CRD and the plugin from the chart, and waits until the plugin is ready.
func nriInstall(t *testing.T) *cluster.Daemon {
	t.Helper()
	daemon := installOnly(t, "nri", nil).Daemon("nri")
	daemon.Start(t)
	return daemon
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
