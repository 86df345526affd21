package cluster

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"
	"text/template"
	"time"

	"github.com/containernetworking/cni/libcni"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

const (
	// containerdEnv may be "1.7", for that release in place of the latest.
	containerdEnv  = "NICLEND_CONTAINERD"
	containerdFile = "/etc/containerd/config.toml"
	cniFile        = "/etc/cni/net.d/00-lab.conflist"
)

var (
	//go:embed config/containerd.toml
	containerdConfig string
	//go:embed config/containerd-1.7.toml
	oldContainerdConfig string
	// The tuning steps turn duplicate address detection off for eth0 alone, which saves each pod two seconds.
	//
	//go:embed config/primary.conflist
	primaryNetwork string
)

// NRI is containerd's configuration of NRI.
type NRI struct {
	// Off disables NRI.
	Off bool
	// Timeout is how long a plugin may take over a request. Zero means containerd's 2 s.
	Timeout time.Duration
	// RequiredPlugins must have seen a container for it to start.
	RequiredPlugins []string
}

// SetNRI restarts containerd with a configuration that lasts until the test ends.
func (c *Cluster) SetNRI(t testing.TB, nri NRI) {
	t.Helper()
	before, err := os.ReadFile(containerdFile)
	c.must(t, err)
	c.cleanup(t, func() {
		c.must(t, os.WriteFile(containerdFile, before, 0o644))
		c.Containerd.Restart(t)
	})
	c.must(t, writeContainerdConfig(nri))
	c.Containerd.Restart(t)
}

func writeContainerdConfig(nri NRI) error {
	nri.Timeout = cmp.Or(nri.Timeout, 2*time.Second)
	source := containerdConfig
	if os.Getenv(containerdEnv) != "" {
		source = oldContainerdConfig
	}
	config, err := template.New("").Parse(source)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := config.Execute(&text, nri); err != nil {
		return err
	}
	return os.WriteFile(containerdFile, text.Bytes(), 0o644)
}

func (c *Cluster) runtimeStatus() (*cri.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(context.Background(), labenv.Patience)
	defer cancel()
	return c.CRI.Status(ctx, &cri.StatusRequest{Verbose: true}, grpc.WaitForReady(true))
}

func (c *Cluster) containerdReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c.criConn.ResetConnectBackoff()
	_, err := c.CRI.Version(ctx, &cri.VersionRequest{})
	return err
}

// SetCNI makes config, a conflist or a single plugin's, the node's only CNI configuration until the
// test ends. Call it before creating the test's pods, so that they are deleted under it too.
func (c *Cluster) SetCNI(t testing.TB, config string) {
	t.Helper()
	before, err := os.ReadFile(cniFile)
	c.must(t, err)
	list, err := libcni.NetworkConfFromBytes([]byte(config))
	if err != nil || len(list.Plugins) == 0 {
		list, err = libcni.NetworkConfFromBytes(wrapPlugin(config))
	}
	c.must(t, err)
	c.cleanup(t, func() { c.loadCNI(t, string(before)) })
	c.loadCNI(t, string(list.Bytes))
}

// wrapPlugin returns a conflist of one plugin, or config itself if that is not JSON.
func wrapPlugin(config string) []byte {
	var head struct{ CNIVersion, Name string }
	if json.Unmarshal([]byte(config), &head) != nil {
		return []byte(config)
	}
	return fmt.Appendf(nil, `{"cniVersion":%q,"name":%q,"plugins":[%s]}`, head.CNIVersion, head.Name, config)
}

func (c *Cluster) loadCNI(t testing.TB, conflist string) {
	t.Helper()
	c.must(t, writeCNIConfig(conflist))
	c.Wait(t, "containerd to load the CNI configuration", func() error {
		status, err := c.runtimeStatus()
		if err != nil {
			return err
		}
		var loaded struct {
			Networks []struct{ Config struct{ Source string } }
		}
		err = json.Unmarshal([]byte(status.Info["cniconfig"]), &loaded)
		for _, network := range loaded.Networks {
			if network.Config.Source == conflist {
				return nil
			}
		}
		return errors.Join(fmt.Errorf("its last load: %s", status.Info["lastCNILoadStatus"]), err)
	})
}

func writeCNIConfig(conflist string) error {
	if err := os.WriteFile(cniFile+".new", []byte(conflist), 0o644); err != nil {
		return err
	}
	return os.Rename(cniFile+".new", cniFile)
}

func defaultCNIConfig() string {
	return fmt.Sprintf(`{"cniVersion":"1.0.0","name":"multus-standin","plugins":[{"type":"multus-standin","kubeconfig":%q,"primary":%s}]}`,
		Kubeconfig, primaryNetwork)
}
