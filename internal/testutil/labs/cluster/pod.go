package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

// Pod refers to a pod by name. The pod need not exist yet.
type Pod struct {
	Namespace, Name string
	// Container is the one that Exec uses. It may be empty if there is only one.
	Container string

	cluster *Cluster
}

// Sandbox is a pod's running sandbox.
type Sandbox struct {
	ID    string
	PID   int    // the pause process
	Netns string // its path; empty for a pod on the host's network
}

// NewPod describes a pod with one idle busybox container, "main", that may configure its network and stops at once.
func NewPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken:  new(false), // a volume delays the start
			TerminationGracePeriodSeconds: new(int64(1)),
			Containers: []corev1.Container{{
				Name:            "main",
				Image:           "busybox",
				ImagePullPolicy: corev1.PullIfNotPresent,
				Resources:       corev1.ResourceRequirements{Limits: corev1.ResourceList{}},
				SecurityContext: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}}},
			}},
		},
	}
}

// Pod refers to a pod in the default namespace.
func (c *Cluster) Pod(name string) Pod {
	return Pod{Namespace: metav1.NamespaceDefault, Name: name, cluster: c}
}

// CreatePod creates a pod, and deletes it when the test ends.
func (c *Cluster) CreatePod(t testing.TB, pod *corev1.Pod) Pod {
	t.Helper()
	p := Pod{Namespace: cmp.Or(pod.Namespace, metav1.NamespaceDefault), Name: pod.Name, cluster: c}
	_, err := p.api().Create(context.Background(), pod, metav1.CreateOptions{})
	c.must(t, err)
	c.cleanup(t, func() { p.Delete(t) })
	return p
}

// RunPod is CreatePod and WaitRunning.
func (c *Cluster) RunPod(t testing.TB, pod *corev1.Pod) Pod {
	t.Helper()
	p := c.CreatePod(t, pod)
	p.WaitRunning(t)
	return p
}

// FindPod waits until exactly one pod in a namespace matches a label selector and is not being deleted.
func (c *Cluster) FindPod(t testing.TB, namespace, selector string) Pod {
	t.Helper()
	p := Pod{Namespace: namespace, cluster: c}
	c.Wait(t, "one pod with "+selector, func() error {
		list, err := p.api().List(context.Background(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		if len(pods) != 1 {
			return fmt.Errorf("there are %d", len(pods))
		}
		p.Name = pods[0].Name
		return nil
	})
	return p
}

func (p Pod) api() typedcorev1.PodInterface { return p.cluster.Client.CoreV1().Pods(p.Namespace) }

func (p Pod) get() (*corev1.Pod, error) {
	return p.api().Get(context.Background(), p.Name, metav1.GetOptions{})
}

// Get returns the pod as the API server has it now.
func (p Pod) Get(t testing.TB) *corev1.Pod {
	t.Helper()
	pod, err := p.get()
	p.cluster.must(t, err)
	return pod
}

// Wait waits until the pod exists and meets a condition, and returns it.
func (p Pod) Wait(t testing.TB, what string, condition func(*corev1.Pod) bool) *corev1.Pod {
	t.Helper()
	var pod *corev1.Pod
	p.cluster.Wait(t, "pod "+p.Name+": "+what, func() (err error) {
		if pod, err = p.get(); err == nil && !condition(pod) {
			err = errors.New(describeStatus(pod))
		}
		return err
	})
	return pod
}

// WaitRunning waits until all the pod's containers run and are ready.
func (p Pod) WaitRunning(t testing.TB) *corev1.Pod {
	t.Helper()
	return p.Wait(t, "running", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning &&
			!slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return !s.Ready })
	})
}

// WaitGone waits until the pod is gone from the API server and has no running sandbox.
// After ForceDelete, CNI DEL and Unprepare may still be under way.
func (p Pod) WaitGone(t testing.TB) {
	t.Helper()
	p.cluster.Wait(t, "pod "+p.Name+" to go", func() error {
		if pod, err := p.get(); err == nil {
			return errors.New(describeStatus(pod))
		} else if !apierrors.IsNotFound(err) {
			return err
		}
		sandboxes, err := p.sandboxes()
		if len(sandboxes) > 0 {
			return errors.New("its sandbox runs")
		}
		return err
	})
}

// WaitEvent waits for an event of this very pod whose "reason: message" contains text, and returns that line.
func (p Pod) WaitEvent(t testing.TB, text string) string {
	t.Helper()
	uid := p.Wait(t, "created", func(*corev1.Pod) bool { return true }).UID
	var line string
	p.cluster.Wait(t, fmt.Sprintf("an event of pod %s with %q", p.Name, text), func() error {
		events, err := p.cluster.Client.CoreV1().Events(p.Namespace).List(context.Background(),
			metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(uid)})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			if line = event.Reason + ": " + event.Message; strings.Contains(line, text) {
				return nil
			}
		}
		return fmt.Errorf("none of %d has it", len(events.Items))
	})
	return line
}

// Delete deletes the pod, if it exists, with the shortest grace period, and waits until it is gone.
func (p Pod) Delete(t testing.TB) {
	t.Helper()
	p.delete(t, 1)
	p.WaitGone(t)
}

// ForceDelete removes the pod from the API server without waiting for kubelet.
func (p Pod) ForceDelete(t testing.TB) {
	t.Helper()
	p.delete(t, 0)
}

func (p Pod) delete(t testing.TB, grace int64) {
	t.Helper()
	if err := p.api().Delete(context.Background(), p.Name, *metav1.NewDeleteOptions(grace)); !apierrors.IsNotFound(err) {
		p.cluster.must(t, err)
	}
}

// Exec runs a shell command in the pod and returns its standard output. An error fails the test.
func (p Pod) Exec(t testing.TB, command string) string {
	t.Helper()
	out, err := p.TryExec("sh", "-c", command)
	p.cluster.must(t, err)
	return out
}

// TryExec runs a program in the pod and returns its standard output. The error includes its standard error.
func (p Pod) TryExec(argv ...string) (string, error) {
	request := p.cluster.Client.CoreV1().RESTClient().Post().Namespace(p.Namespace).Resource("pods").Name(p.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: p.Container, Command: argv, Stdout: true, Stderr: true}, scheme.ParameterCodec)
	executor, err := remotecommand.NewSPDYExecutor(p.cluster.Config, http.MethodPost, request.URL())
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), labenv.Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil {
		return stdout.String(), fmt.Errorf("%q in pod %s: %w\n%s%s", argv, p.Name, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Sandbox waits until the pod has one running sandbox, and returns it.
func (p Pod) Sandbox(t testing.TB) Sandbox {
	t.Helper()
	return p.NextSandbox(t, Sandbox{})
}

// NextSandbox is Sandbox for the one that replaces old, for example after its pause process was killed.
func (p Pod) NextSandbox(t testing.TB, old Sandbox) Sandbox {
	t.Helper()
	var sandbox Sandbox
	p.cluster.Wait(t, "a sandbox of pod "+p.Name, func() error {
		sandboxes, err := p.sandboxes()
		if err != nil || len(sandboxes) != 1 || sandboxes[0].Id == old.ID {
			return errors.Join(fmt.Errorf("running: %v", sandboxes), err)
		}
		sandbox, err = p.cluster.inspect(sandboxes[0].Id)
		return err
	})
	return sandbox
}

func (p Pod) sandboxes() ([]*cri.PodSandbox, error) {
	list, err := p.cluster.CRI.ListPodSandbox(context.Background(), &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		State:         &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY},
		LabelSelector: map[string]string{"io.kubernetes.pod.namespace": p.Namespace, "io.kubernetes.pod.name": p.Name},
	}})
	return list.GetItems(), err
}

func (c *Cluster) inspect(id string) (Sandbox, error) {
	status, err := c.CRI.PodSandboxStatus(context.Background(), &cri.PodSandboxStatusRequest{PodSandboxId: id, Verbose: true})
	if err != nil {
		return Sandbox{}, err
	}
	var info struct {
		PID         int
		RuntimeSpec struct {
			Linux struct{ Namespaces []struct{ Type, Path string } }
		}
	}
	if err := json.Unmarshal([]byte(status.Info["info"]), &info); err != nil {
		return Sandbox{}, err
	}
	if info.PID <= 0 { // a test would send its signal to a whole process group
		return Sandbox{}, fmt.Errorf("sandbox %s has no process", id)
	}
	sandbox := Sandbox{ID: id, PID: info.PID}
	for _, namespace := range info.RuntimeSpec.Linux.Namespaces {
		if namespace.Type == "network" {
			sandbox.Netns = namespace.Path
		}
	}
	return sandbox, nil
}
