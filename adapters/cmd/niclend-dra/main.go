// Command niclend-dra is the DRA driver for the NICs of one node.
package main

import (
	"cmp"
	"context"
	"flag"
	"os"
	"runtime/debug"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/niclend/niclend/adapters/dra"
	"github.com/niclend/niclend/adapters/internal/cdi"
	"github.com/niclend/niclend/adapters/internal/daemon"
	"github.com/niclend/niclend/adapters/internal/inventory"
	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/nriconn"
	"github.com/niclend/niclend/adapters/internal/pool"
	"github.com/niclend/niclend/adapters/internal/prepare"
)

const program = "niclend-dra"

type flags struct {
	opts    dra.Options
	cluster kube.Flags
	prepare prepare.Command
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
	f.cluster.Register(set)
	f.prepare.Register(set)
	set.StringVar(&f.opts.PoolsFile, "config", "", "pool config `file`, which is read again when it changes (default: every physical NIC that the node can spare)")
	set.StringVar(&f.opts.DriverName, "driver-name", dra.DefaultDriverName, "the driver's `name`")
	set.StringVar(&f.opts.PodUID, "pod-uid", os.Getenv("POD_UID"), "`UID` of the driver's pod, which a rolling update needs; also from $POD_UID")
	set.StringVar(&f.opts.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "kubelet's root `directory`")
	set.StringVar(&f.opts.CDIDir, "cdi-dir", cdi.DefaultDir, "`directory` in which the runtime looks for CDI specs")
	set.StringVar(&f.opts.NRISocket, "nri-socket", nriconn.DefaultSocket, "the runtime's NRI `socket`")
	set.StringVar(&f.opts.CNIBinDir, "cni-bin-dir", "/opt/cni/bin", "`directory` of the host's CNI plugins, for classes that have ipam")
	set.StringVar(&f.opts.HostRoot, "host-root", "", "the host's root `directory`, in which IPAM plugins and the prepare command run (default: this program's own)")
	set.DurationVar(&f.opts.NRIGrace, "nri-grace", 30*time.Second, "`time` after its start in which the driver must connect to NRI, or offer nothing until it has")
	set.StringVar(&f.opts.ResourcePrefix, "resource-prefix", pool.DefaultPrefix, "`domain` of the pools that have no resourcePrefix")
	set.BoolVar(&f.opts.NRIFailRequests, "nri-fail-requests", false, "have the runtime fail any pod's start that the driver does not answer in time")
	set.DurationVar(&f.opts.HealthInterval, "health-interval", inventory.DefaultInterval, "pause between looks at the NICs in pods")
	set.DurationVar(&f.opts.HealthGrace, "health-grace", inventory.DefaultGrace, "`time` that a fault must last before a NIC is unhealthy")
}

func (f *flags) setup(_ context.Context, env daemon.Env) (_ []daemon.Part, err error) {
	klog.SetSlogLogger(env.Log)
	opts := f.opts
	opts.Core, opts.Metrics = env.Core, env.Metrics
	opts.HealthGrace = cmp.Or(opts.HealthGrace, -1) // as a flag, zero means none
	if f.prepare.Root = opts.HostRoot; f.prepare.Program != "" {
		if err := f.prepare.Check(); err != nil {
			return nil, err
		}
		opts.Prepare = f.prepareNIC
	}
	config, node, err := f.cluster.Resolve(program)
	if err != nil {
		return nil, err
	}
	opts.NodeName = node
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

// prepareNIC leaves the parent of a child alone, since other pods are using it.
func (f *flags) prepareNIC(ctx context.Context, a dra.Allocation) error {
	if a.DisableDeviceConfig || a.Child != nil {
		return nil
	}
	return f.prepare.Run(ctx, a.Resource, a.Device)
}
