package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

// The node. The lab takes its addresses from 198.19.0.0/16 and 2001:db8:ff00::/40; all others are free for tests.
const (
	NodeName      = "lab"
	NodeIP        = "198.19.0.2" // the API server listens here, on port 443
	NodeIPv6      = "2001:db8:ff00::2"
	ManagementNIC = "mgmt0"      // holds the node's addresses and default routes
	ServiceIP     = "198.19.2.1" // where pods find the API server

	Kubeconfig  = labDir + "/kubeconfig" // the administrator's
	BinDir      = "/opt/niclend/bin"     // the product's mains and those in cluster/cmd; on PATH
	CNIBinDir   = "/opt/cni/bin"
	SwitchNetns = "/run/netns/switch" // holds the far end of every NIC
	ImageTag    = "lab"               // of the image "niclend", which has the product's mains

	labDir = "/run/lab"
)

// Cluster is a running cluster of one node, seen from that node.
type Cluster struct {
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	Config  *rest.Config
	CRI     cri.RuntimeServiceClient
	// Version is the API server's and kubelet's.
	Version *version.Version
	// RepoDir is the root of the checkout.
	RepoDir string

	Kubelet    *Process
	Containerd *Process
	APIServer  *Process

	state   string
	criConn *grpc.ClientConn

	mu        sync.Mutex // guards the rest
	processes []*Process
	dumped    testing.TB
}

// open boots the cluster, unless this is a copy of the test binary that a test started.
func open(state string) (*Cluster, error) {
	repo, err := labenv.RepoDir()
	if err != nil {
		return nil, err
	}
	c := &Cluster{RepoDir: repo, state: state}
	if _, err := os.Stat(Kubeconfig); err == nil {
		if err := c.connect(); err != nil {
			return nil, err
		}
		return c, c.readVersion()
	}
	if err := c.boot(); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, c.processLogs())
	}
	return c, nil
}

func (c *Cluster) connect() (err error) {
	if c.Config, err = clientcmd.BuildConfigFromFlags("", Kubeconfig); err != nil {
		return err
	}
	c.Config.QPS = -1
	c.criConn, err = grpc.NewClient("unix:///run/containerd/containerd.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	c.CRI = cri.NewRuntimeServiceClient(c.criConn)
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Dynamic, err = dynamic.NewForConfig(c.Config)
	return err
}

// AtLeast reports whether Kubernetes has this version, such as "1.37", or a later one.
func (c *Cluster) AtLeast(release string) bool {
	return c.Version.AtLeast(version.MustParseGeneric(release))
}

// Wait calls check until it returns nil. If that takes minutes, it dumps the cluster and fails the test.
func (c *Cluster) Wait(t testing.TB, what string, check func() error) {
	t.Helper()
	c.must(t, labenv.Poll(what, check))
}

// Node returns the node as the API server has it now.
func (c *Cluster) Node(t testing.TB) *corev1.Node {
	t.Helper()
	node, err := c.node()
	c.must(t, err)
	return node
}

func (c *Cluster) node() (*corev1.Node, error) {
	return c.Client.CoreV1().Nodes().Get(context.Background(), NodeName, metav1.GetOptions{})
}

// WaitAllocatable waits until the node offers n of a resource.
func (c *Cluster) WaitAllocatable(t testing.TB, resource corev1.ResourceName, n int64) {
	t.Helper()
	c.Wait(t, fmt.Sprintf("%d allocatable %s", n, resource), func() error {
		if have := c.Node(t).Status.Allocatable[resource]; have.Value() != n {
			return fmt.Errorf("the node has %d", have.Value())
		}
		return nil
	})
}

// Run runs a program on the node, in RepoDir, and returns its standard output. An error fails the test.
// kubectl, helm, promtool, ctr, busybox and the product's mains are on PATH.
func (c *Cluster) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := c.run("", program, args...)
	c.must(t, err)
	return out
}

func (c *Cluster) run(stdin, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*labenv.Patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = c.RepoDir, strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

// Apply applies a manifest file or directory, named from RepoDir, and deletes its objects when the test ends.
func (c *Cluster) Apply(t testing.TB, path string) {
	t.Helper()
	c.apply(t, path, "")
}

// ApplyYAML is Apply for the text of a manifest.
func (c *Cluster) ApplyYAML(t testing.TB, manifest string) {
	t.Helper()
	c.apply(t, "-", manifest)
}

func (c *Cluster) apply(t testing.TB, path, stdin string) {
	t.Helper()
	c.cleanup(t, func() { c.delete(t, path, stdin) })
	applied, err := c.run(stdin, "kubectl", "apply", "--server-side", "--force-conflicts", "-o", "name", "-f", path)
	c.must(t, err)
	if strings.Contains(applied, "customresourcedefinition.") {
		c.Run(t, "kubectl", "wait", "--for=condition=Established", "--timeout", labenv.Patience.String(), "crd", "--all")
	}
}

// Delete deletes the objects in a manifest file or directory, and waits until they and their pods are gone.
func (c *Cluster) Delete(t testing.TB, path string) {
	t.Helper()
	c.delete(t, path, "")
}

func (c *Cluster) delete(t testing.TB, path, stdin string) {
	t.Helper()
	names, err := c.run(stdin, "kubectl", "get", "--ignore-not-found", "-o", "name", "-f", path)
	c.must(t, err)
	// Only workloads go in the foreground: the garbage collector takes up to 30 s to learn of a new custom resource.
	cascade := "--cascade=background"
	if strings.Contains(names, ".apps/") || strings.Contains(names, ".batch/") {
		cascade = "--cascade=foreground"
	}
	_, err = c.run(stdin, "kubectl", "delete", "--ignore-not-found", cascade, "--now",
		"--timeout", labenv.Patience.String(), "-f", path)
	c.must(t, err)
}

func (c *Cluster) must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		c.Dump(t)
		t.Fatal(err)
	}
}

// cleanup is t.Cleanup that first dumps the cluster if the test has failed, while the evidence is there.
func (c *Cluster) cleanup(t testing.TB, undo func()) {
	t.Cleanup(func() {
		if t.Failed() {
			c.Dump(t)
		}
		undo()
	})
}

func (c *Cluster) logDir() string { return filepath.Join(c.state, "log") }
