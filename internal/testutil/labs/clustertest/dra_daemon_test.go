package clustertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/oracle"
)

// draDaemon is the DRA driver on the node. Only this file knows how it is run.
type draDaemon struct {
	draInstance
	// spare takes over in a rolling update.
	spare draInstance
}

type draInstance struct {
	process *cluster.Process
	socket  string
}

// startDRA runs the driver under its service account, with a pool config and the
// example's device classes. Add the NICs first: once the test's pods are gone,
// the host must be as it is now.
func startDRA(t testing.TB, pools string, flags ...string) *draDaemon {
	t.Helper()
	host := oracle.Remember(t, "/proc/self/ns/net")
	lab.Apply(t, "examples/dra/rbac.yaml")
	lab.Apply(t, "examples/dra/classes.yaml")
	args := append([]string{"--kubeconfig", draKubeconfig(t), "--node-name", cluster.NodeName, "--config", pools}, flags...)
	d := &draDaemon{draNewInstance(t, args), draNewInstance(t, args)}
	t.Cleanup(func() {
		d.start(t)
		lab.Wait(t, "the driver's files to go", func() error {
			for _, pattern := range []string{"/run/cdi/niclend.dev*", "/run/niclend/dra/*/*/*", "/run/niclend/loans/*.json"} {
				if left, _ := filepath.Glob(pattern); len(left) > 0 {
					return fmt.Errorf("left: %v", left)
				}
			}
			return nil
		})
		host.Expect(t)
		if code := d.process.Stop(t); code != 0 {
			t.Errorf("the driver ended with status %d", code)
		}
		draCheck(t, lab.Client.ResourceV1().ResourceSlices().DeleteCollection(context.Background(),
			metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "spec.driver=niclend.dev"}))
	})
	d.start(t)
	return d
}

func draNewInstance(t testing.TB, args []string) draInstance {
	uid := string(uuid.NewUUID())
	socket := "/run/dra-" + uid + ".sock"
	return draInstance{lab.Command(t, "niclend-dra", append([]string{"--pod-uid", uid, "--probe-socket", socket}, args...)...), socket}
}

// start starts or resumes the driver, and waits until it is ready.
func (d *draDaemon) start(t testing.TB) {
	t.Helper()
	d.process.Signal(t, syscall.SIGCONT)
	d.process.Start(t)
	lab.Wait(t, "the driver to be ready", func() error {
		if output, err := exec.Command("niclend-dra", "--probe", "readyz", "--probe-socket", d.socket).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}

func (d *draDaemon) kill(t testing.TB)   { d.process.Kill(t) }
func (d *draDaemon) freeze(t testing.TB) { d.process.Signal(t, syscall.SIGSTOP) }
func (d *draDaemon) pid() int            { return d.process.PID() }

// roll replaces the driver as a rolling update does, and calls overlap while both instances run.
func (d *draDaemon) roll(t testing.TB, overlap func()) {
	t.Helper()
	old := d.process
	d.draInstance, d.spare = d.spare, d.draInstance
	d.start(t)
	overlap()
	if code := old.Stop(t); code != 0 {
		t.Errorf("the old instance ended with status %d", code)
	}
}

// draKubeconfig writes a kubeconfig with a token that is bound to the node, as a DaemonSet's is.
func draKubeconfig(t testing.TB) string {
	token := lab.Run(t, "kubectl", "create", "token", "-n", "kube-system", "niclend-dra",
		"--bound-object-kind", "Node", "--bound-object-name", cluster.NodeName)
	config, err := clientcmd.LoadFromFile(cluster.Kubeconfig)
	draCheck(t, err)
	for _, user := range config.AuthInfos {
		user.Token = strings.TrimSpace(token)
		user.ClientCertificate, user.ClientKey, user.ClientCertificateData, user.ClientKeyData = "", "", nil, nil
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	draCheck(t, clientcmd.WriteToFile(*config, path))
	return path
}

// draPools writes a pool config and returns its path.
func draPools(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "pools.yaml")
	draCheck(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}
