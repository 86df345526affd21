package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

// draWitness is a pod with rail0 and rail1 whose container notes on the node, at
// each start, how many of them it has.
type draWitness struct {
	cluster.Pod
	notes string
}

func draCreateWitness(t *testing.T, config string) draWitness {
	draTemplate(t, "witness", config, "rail0", "rail1")
	dir := t.TempDir()
	pod := draPod("witness", "witness")
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	pod.Spec.Volumes = []corev1.Volume{{Name: "notes", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}}}
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = []corev1.VolumeMount{{Name: "notes", MountPath: "/notes"}}
	c.SecurityContext = &corev1.SecurityContext{ReadOnlyRootFilesystem: new(true)} // the gate mounts files in it
	c.Command = []string{"sh", "-c", "ip -o -4 addr | grep -c ' 198.18.[01].2/' >>/notes/starts; trap exit TERM; sleep 2147483647 & wait"}
	return draWitness{lab.CreatePod(t, pod), filepath.Join(dir, "starts")}
}

// started checks that the container has started n times, each with both NICs.
func (w draWitness) started(t *testing.T, n int) {
	t.Helper()
	var notes []byte
	lab.Wait(t, fmt.Sprint(n, " starts"), func() error {
		if notes, _ = os.ReadFile(w.notes); strings.Count(string(notes), "\n") < n {
			return fmt.Errorf("the notes are %q", notes)
		}
		return nil
	})
	if string(notes) != strings.Repeat("2\n", n) {
		t.Fatalf("the container started with %q NICs, want %d starts with 2", strings.Fields(string(notes)), n)
	}
}

// held waits until the runtime has refused the container for its closed gate.
func (w draWitness) held(t *testing.T) {
	t.Helper()
	w.WaitEvent(t, "unresolvable CDI devices")
	w.started(t, 0)
}

func (w draWitness) runs(t *testing.T, starts int) {
	t.Helper()
	w.started(t, starts)
	w.WaitRunning(t)
	draReach(t, w.Pod, 0, 1)
	draWaitStatus(t, w.Pod,
		"rail0 Ready=True Attached net1 198.18.0.2/24 2001:db8:1::2/64",
		"rail1 Ready=True Attached net2 198.18.1.2/24 2001:db8:2::2/64")
}

// draPauseInCNI stops sandboxes in CNI ADD, which is after Prepare and before
// RunPodSandbox. The function waits for one, calls fault, and lets it go on.
func draPauseInCNI(t *testing.T) func(fault func()) {
	dir := t.TempDir()
	plugin := filepath.Join(cluster.CNIBinDir, "dra-pause")
	script := fmt.Sprintf("#!/bin/sh\nwhile [ $CNI_COMMAND = ADD ] && [ -d %s ] && [ ! -e %[1]s/go ]; do touch %[1]s/paused; sleep 0.1; done\nexec %s/ptp\n", dir, cluster.CNIBinDir)
	draCheck(t, os.WriteFile(plugin, []byte(script), 0o755))
	t.Cleanup(func() { draCheck(t, os.Remove(plugin)) })
	lab.SetCNI(t, `{"cniVersion":"1.0.0","name":"paused","type":"dra-pause","ipam":{"type":"host-local","subnet":"203.0.113.0/24"}}`)
	return func(fault func()) {
		lab.Wait(t, "a sandbox", func() error { _, err := os.Stat(dir + "/paused"); return err })
		fault()
		draCheck(t, os.WriteFile(dir+"/go", nil, 0o644))
	}
}

func TestDRAGateBeforeTheSandbox(t *testing.T) {
	for name, fault := range map[string]func(*draDaemon, testing.TB){"killed": (*draDaemon).kill, "hung": (*draDaemon).freeze} {
		t.Run(name, func(t *testing.T) {
			draRails(t, 1500, 1500)
			driver := startDRA(t, draExamplePools)
			atSandbox := draPauseInCNI(t)
			pod := draCreateWitness(t, "")
			atSandbox(func() { fault(driver, t) })
			pod.held(t)
			driver.start(t)
			pod.runs(t, 1)
		})
	}
}

// The attach waits for the carrier of its second NIC, which outlasts NRI's timeout.
func TestDRAGateInMidAttach(t *testing.T) {
	for name, fault := range map[string]func(*testing.T, *draDaemon, draWitness){
		"slow": func(t *testing.T, _ *draDaemon, pod draWitness) { pod.held(t) },
		"killed": func(t *testing.T, driver *draDaemon, pod draWitness) {
			driver.kill(t)
			pod.held(t)
			driver.start(t)
		},
		"containerd restarts": func(t *testing.T, driver *draDaemon, pod draWitness) {
			pod.Sandbox(t)
			lab.Containerd.Restart(t)
			pod.held(t)
			driver.start(t) // only waits: it has to connect again by itself
		},
	} {
		t.Run(name, func(t *testing.T) {
			rails := draRails(t, 1500, 1500)
			driver := startDRA(t, draExamplePools, "--health-grace", "1h")
			rails[1].SetCarrier(t, false)
			pod := draCreateWitness(t, "waitForCarrier: 5m")
			lab.Wait(t, "the attach to reach the second NIC", func() error {
				if netlab.Current(t).HasLink(t, "rail1") {
					return fmt.Errorf("rail1 is on the host")
				}
				return nil
			})
			fault(t, driver, pod)
			pod.started(t, 0)
			rails[1].SetCarrier(t, true)
			pod.runs(t, 1)
		})
	}
}

func TestDRAGateWithAStaleSpec(t *testing.T) {
	draRails(t, 1500, 1500)
	driver := startDRA(t, draExamplePools)
	pod := draCreateWitness(t, "")
	pod.runs(t, 1)

	driver.kill(t)
	old := pod.Sandbox(t)
	// The kernel would destroy a veth with its namespace. Treat it as hardware,
	// which comes home down, bare and under its name in the pod.
	namespace, err := os.Open(old.Netns)
	draCheck(t, err)
	defer namespace.Close()
	draCheck(t, syscall.Kill(old.PID, syscall.SIGKILL))
	pod.NextSandbox(t, old)
	netlab.At(t, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())).IP(t,
		fmt.Sprintf("link set net1 netns %s; link set net2 netns %[1]s", netlab.Current(t).Path))
	draCheck(t, namespace.Close())

	pod.WaitEvent(t, old.Netns) // the runtime cannot mount it
	if specs, _ := filepath.Glob("/run/cdi/niclend.dev-nic_*.json"); len(specs) != 1 {
		t.Errorf("the specs are %v, want the stale one", specs)
	}
	pod.started(t, 1)
	driver.start(t)
	pod.runs(t, 2)
}

func TestDRARestarts(t *testing.T) {
	draRails(t, 1500, 1500, 1500)
	driver := startDRA(t, draExamplePools)
	pod := draCreateWitness(t, "")
	pod.runs(t, 1)
	draTemplate(t, "third", "", "rail2")
	published, _ := draWaitSlices(t, 3)

	old := pod.Sandbox(t)
	draCheck(t, syscall.Kill(old.PID, syscall.SIGKILL))
	pod.NextSandbox(t, old)
	pod.runs(t, 2)

	var during cluster.Pod
	driver.roll(t, func() {
		lab.RunPod(t, draPod("both", "third")).Delete(t)
		during = lab.RunPod(t, draPod("during", "third"))
	})
	draReach(t, during, 2)
	pod.runs(t, 2)
	now, _ := draWaitSlices(t, 3)
	if diff := cmp.Diff(published, now); diff != "" {
		t.Errorf("the update changed the slices:\n%s", diff)
	}

	lab.Kubelet.Restart(t)
	during.Delete(t)
	draReach(t, lab.RunPod(t, draPod("after", "third")), 2)
	pod.runs(t, 2)
}

// Where the gate cannot help, because the container does not refer to the claim.
func TestDRARequiredPlugin(t *testing.T) {
	draRails(t, 1500)
	driver := startDRA(t, draExamplePools)
	atSandbox := draPauseInCNI(t)
	draTemplate(t, "unreferenced", "", "rail0")
	spec := draPod("unreferenced", "unreferenced")
	spec.Spec.Containers[0].Resources.Claims = nil
	spec.Annotations = map[string]string{"required-plugins.noderesource.dev/pod": "[niclend.dev]"}
	pod := lab.CreatePod(t, spec)
	atSandbox(func() { driver.kill(t) })
	pod.WaitEvent(t, "required plugin")
	driver.start(t)
	pod.WaitRunning(t)
	draReach(t, pod, 0)
}
