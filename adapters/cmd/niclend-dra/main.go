// Command niclend-dra is the DRA driver for the NICs of one node.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime/debug"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/niclend/niclend/adapters/dra"
	"github.com/niclend/niclend/adapters/internal/cdi"
	"github.com/niclend/niclend/adapters/internal/daemon"
	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/nriconn"
	"github.com/niclend/niclend/adapters/internal/pool"
	"github.com/niclend/niclend/adapters/internal/version"
	"github.com/niclend/niclend/internal/jsonconf"
)

const program = "niclend-dra"

type flags struct {
	opts               dra.Options
	kubeconfig, config string
}

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // the heap is small and the daemon mostly idle
	}
	var f flags
	os.Exit(daemon.Command{
		Name:    program,
		Summary: "Publishes this node's NICs for Dynamic Resource Allocation and lends them to pods.",
		Flags:   f.register,
		Setup:   f.setup,
	}.Main(os.Args[1:], os.Stdout, os.Stderr))
}

func (f *flags) register(set *flag.FlagSet) {
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the pod's service account)")
	set.StringVar(&f.config, "config", "", "pool config `file` (default: every physical NIC that the node can spare)")
	set.StringVar(&f.opts.NodeName, "node-name", "", "this node's `name` (default: $NODE_NAME, or the host name)")
	set.StringVar(&f.opts.DriverName, "driver-name", dra.DefaultDriverName, "the driver's `name`")
	set.StringVar(&f.opts.PodUID, "pod-uid", os.Getenv("POD_UID"), "`UID` of the driver's pod, which a rolling update needs; also from $POD_UID")
	set.StringVar(&f.opts.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "kubelet's root `directory`")
	set.StringVar(&f.opts.CDIDir, "cdi-dir", cdi.DefaultDir, "`directory` in which the runtime looks for CDI specs")
	set.StringVar(&f.opts.NRISocket, "nri-socket", nriconn.DefaultSocket, "the runtime's NRI `socket`")
	set.StringVar(&f.opts.CNIBinDir, "cni-bin-dir", "/opt/cni/bin", "`directory` of the host's CNI plugins, for classes that have ipam")
	set.StringVar(&f.opts.HostRoot, "host-root", "", "the host's root `directory`, in which IPAM plugins run (default: this program's own)")
	set.BoolVar(&f.opts.NRIFailRequests, "nri-fail-requests", false, "have the runtime fail any pod's start that the driver does not answer in time")
	set.DurationVar(&f.opts.HealthGrace, "health-grace", pool.DefaultGrace, "`time` that a fault must last before a NIC is unhealthy")
}

func (f *flags) setup(_ context.Context, env daemon.Env) (_ []daemon.Part, err error) {
	klog.SetSlogLogger(env.Log)
	opts := f.opts
	opts.Core, opts.Metrics = env.Core, env.Metrics
	if opts.HealthGrace == 0 {
		opts.HealthGrace = -1
	}
	if f.config != "" {
		if opts.Pools, err = jsonconf.ReadFile(f.config); err != nil {
			return nil, fmt.Errorf("--config: %w", err)
		}
	}
	if opts.NodeName, err = kube.NodeName(opts.NodeName); err != nil {
		return nil, err
	}
	config, err := kube.Config(f.kubeconfig, program+"/"+version.String())
	if err != nil {
		return nil, err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	if opts.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	driver, err := dra.New(opts)
	if err != nil {
		return nil, err
	}
	return []daemon.Part{{Name: "DRA driver", Run: driver.Run, Ready: driver.Ready}}, nil
}
