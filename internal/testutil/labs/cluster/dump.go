package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Dump logs the pods, the latest events, and the ends of the logs of containers and node processes,
// once for each test. The lab calls it when a test fails.
func (c *Cluster) Dump(t testing.TB) {
	t.Helper()
	c.mu.Lock()
	again := c.dumped == t
	c.dumped = t
	c.mu.Unlock()
	if again {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	t.Logf("state of the cluster:\n%s%s%s", c.describePods(ctx), c.describeEvents(ctx), c.processLogs())
}

func (c *Cluster) describePods(ctx context.Context) string {
	pods, err := c.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Sprintln("list pods:", err)
	}
	var out strings.Builder
	for _, pod := range pods.Items {
		fmt.Fprintf(&out, "== pod %s/%s: %s\n", pod.Namespace, pod.Name, describeStatus(&pod))
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			options := &corev1.PodLogOptions{Container: container.Name}
			if log, err := c.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx); err == nil {
				out.WriteString(tail(string(log), 20))
			}
		}
	}
	return out.String()
}

func describeStatus(pod *corev1.Pod) string {
	text := strings.TrimSpace(fmt.Sprintln(pod.Status.Phase, pod.Status.Reason, pod.Status.Message))
	if pod.DeletionTimestamp != nil {
		text += ", terminating"
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			text += fmt.Sprintf(", %s waits: %s %s", status.Name, waiting.Reason, waiting.Message)
		} else if ended := status.State.Terminated; ended != nil {
			text += fmt.Sprintf(", %s ended with %d %s", status.Name, ended.ExitCode, ended.Message)
		}
	}
	return text
}

func (c *Cluster) describeEvents(ctx context.Context) string {
	events, err := c.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Sprintln("list events:", err)
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var out strings.Builder
	for _, event := range events.Items {
		fmt.Fprintln(&out, event.CreationTimestamp.Format(time.TimeOnly), event.InvolvedObject.Name, event.Reason+":", event.Message)
	}
	return "== events\n" + tail(out.String(), 25)
}

func (c *Cluster) processLogs() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var out strings.Builder
	for _, p := range c.processes {
		if p.cmd == nil {
			continue
		}
		lines := 30
		if p.system && p.Running() {
			if p != c.Kubelet && p != c.Containerd {
				continue
			}
			lines = 8
		}
		fmt.Fprintf(&out, "== %s, running: %t\n%s", filepath.Base(p.logPath), p.Running(), tail(p.Log(), lines))
	}
	return out.String()
}

// tail returns the last n lines of text, each cut to a readable length.
func tail(text string, n int) string {
	lines := slices.Collect(strings.Lines(text))
	var out strings.Builder
	for _, line := range lines[max(0, len(lines)-n):] {
		fmt.Fprintf(&out, "%.500s\n", strings.TrimSuffix(line, "\n"))
	}
	return out.String()
}
