// Package deviceplugin offers a node's NICs to kubelet as extended resources.
//
// Kubelet tells a device plugin neither the pod nor its namespace, so the NICs
// are moved by the CNI plugin, to which Multus passes their IDs. This plugin
// keeps them listed while they are away, reports their health, and returns
// those whose pod went without a CNI DEL.
package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/niclend/niclend/adapters/internal/devinfo"
	"github.com/niclend/niclend/adapters/internal/metrics"
	"github.com/niclend/niclend/adapters/internal/pool"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// The defaults of Options. The prefix is the SR-IOV device plugin's, so that a
// config written for it gives the same resource names.
const (
	DefaultResourcePrefix    = "intel.com"
	DefaultKubeletDir        = api.DevicePluginPath
	DefaultDeviceInfoDir     = devinfo.DevicePluginDir
	DefaultHealthGrace       = pool.DefaultGrace
	DefaultHealthInterval    = pool.DefaultInterval
	DefaultReconcileInterval = netnsmove.DefaultReconcileInterval
)

// Options configures a Plugin. Only Config is required. A field that is left zero gets its Default
// constant, if it has one.
type Options struct {
	// Config is the text of a pool config: a resourceList in JSON or YAML.
	Config []byte
	// ResourcePrefix is for the pools that name none.
	ResourcePrefix string
	// Core holds the state directory, which must be the CNI plugin's, the view of
	// the host and the logger.
	Core netnsmove.Options
	// KubeletDir has kubelet's registration socket, and gets one for each pool.
	KubeletDir string
	// DeviceInfoDir is where Multus looks for device-info files.
	DeviceInfoDir string
	// HealthGrace is how long a fault must last to make a NIC unhealthy. With a negative value, a
	// fault counts at once.
	HealthGrace time.Duration
	// HealthInterval is the pause between looks at the NICs in pods.
	HealthInterval time.Duration
	// ReconcileInterval is the pause between searches for abandoned loans.
	ReconcileInterval time.Duration
	// Prepare, if set, is called for each NIC that kubelet allocates, unless its
	// pool has disableDeviceConfig. An error fails the pod.
	Prepare PrepareFunc
	// Metrics, if set, gets the plugin's Prometheus collectors.
	Metrics prometheus.Registerer
}

// Plugin serves the pools of one config. It is safe for concurrent use. The zero value is not
// usable: call New.
type Plugin struct {
	opts      Options
	log       *slog.Logger
	lender    *netnsmove.Lender
	metrics   *metrics.Metrics
	inventory pool.Inventory
	resources []*resource
	// rdmaExclusive asks the kernel for its RDMA namespace mode.
	rdmaExclusive func() (bool, error)
}

// New checks the options and logs the config's warnings. It changes nothing on the node.
func New(opts Options) (*Plugin, error) {
	opts.ResourcePrefix = cmp.Or(opts.ResourcePrefix, DefaultResourcePrefix)
	opts.KubeletDir = cmp.Or(opts.KubeletDir, DefaultKubeletDir)
	opts.DeviceInfoDir = cmp.Or(opts.DeviceInfoDir, DefaultDeviceInfoDir)
	opts.Core.StateDir = cmp.Or(opts.Core.StateDir, netnsmove.DefaultStateDir)
	switch {
	case !pool.ValidPrefix(opts.ResourcePrefix):
		return nil, fmt.Errorf("resource prefix %q: want a domain in lower case, outside kubernetes.io", opts.ResourcePrefix)
	case opts.HealthInterval < 0:
		return nil, fmt.Errorf("health interval %v: it is negative", opts.HealthInterval)
	case opts.ReconcileInterval < 0:
		return nil, fmt.Errorf("reconcile interval %v: it is negative", opts.ReconcileInterval)
	}
	log := cmp.Or(opts.Core.Logger, slog.New(slog.DiscardHandler))
	config, err := pool.Load(opts.Config, log)
	if err != nil {
		return nil, err
	}
	if opts.KubeletDir, err = filepath.Abs(opts.KubeletDir); err != nil {
		return nil, err
	}
	p := &Plugin{
		opts:          opts,
		log:           log,
		rdmaExclusive: func() (bool, error) { return nic.RDMAExclusive(opts.Core.Host) },
	}
	for _, spec := range config.Pools {
		r := newResource(p, spec)
		if spec.Children != nil {
			return nil, fmt.Errorf("pool config: %s has children, which only the DRA driver offers", r.name)
		}
		if slices.ContainsFunc(p.resources, func(other *resource) bool { return other.name == r.name }) {
			return nil, fmt.Errorf("pool config: two pools are named %s", r.name)
		}
		if len(r.socket) > maxSocketPath {
			return nil, fmt.Errorf("kubelet directory %q: too long for a socket's path", opts.KubeletDir)
		}
		p.resources = append(p.resources, r)
	}
	if p.lender, err = netnsmove.New(opts.Core); err != nil {
		return nil, err
	}
	if p.metrics, err = metrics.New(opts.Metrics, p.lender); err != nil {
		return nil, err
	}
	p.inventory = pool.Inventory{Config: config, Lender: p.lender, Grace: opts.HealthGrace, Interval: opts.HealthInterval, Logger: p.log}
	return p, nil
}

// Run serves until ctx ends, and then returns nil. It waits for kubelet, and
// registers again whenever that restarts. While another instance on the node
// serves a resource, it stands by to take over. Calls must not overlap. An error means that the
// plugin has stopped serving. NICs stay in their pods either way.
func (p *Plugin) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	stray := make(chan struct{}, 1)
	inventory := p.inventory
	inventory.Stray = stray
	group.Go(func() error {
		return inventory.Run(ctx, func(entries []pool.Entry) {
			for _, r := range p.resources {
				r.update(entries)
			}
		})
	})
	group.Go(func() error {
		netnsmove.Reconciler{Lender: p.lender, Interval: p.opts.ReconcileInterval, Wake: stray, AfterRound: p.metrics.Reconciled}.Run(ctx)
		return nil
	})
	for _, r := range p.resources {
		group.Go(func() error { return r.run(ctx) })
	}
	return group.Wait()
}

// Ready returns nil if kubelet follows every resource, or another instance has
// it and this one stands by. Otherwise it says why not.
func (p *Plugin) Ready(ctx context.Context) error {
	errs := []error{p.lender.Ready(ctx)}
	for _, r := range p.resources {
		errs = append(errs, r.ready())
	}
	return errors.Join(errs...)
}

// Selected is a NIC that the config selects.
type Selected struct {
	// Resource is its pool's full name, such as "amd.com/nic".
	Resource string
	Device   nic.Device
	// Withheld says that kubelet is not told of the NIC at all.
	Withheld bool
	// Problem says why the NIC is withheld or unhealthy, with no grace period.
	Problem string
}

// Resources returns the full names of the pools, in the config's order.
func (p *Plugin) Resources() []string {
	var names []string
	for _, r := range p.resources {
		names = append(names, r.name)
	}
	return names
}

// Select returns what the config selects on the node now, pool by pool. It changes no link, and
// works whether or not the plugin runs.
func (p *Plugin) Select(ctx context.Context) ([]Selected, error) {
	offered, withheld, err := p.inventory.Look(ctx)
	if err != nil {
		return nil, err
	}
	var all []Selected
	for _, r := range p.resources {
		for _, e := range r.own(offered) {
			all = append(all, Selected{Resource: r.name, Device: e.Device, Problem: e.Fault})
		}
		for _, e := range r.own(withheld) {
			all = append(all, Selected{Resource: r.name, Device: e.Device, Problem: e.Fault, Withheld: true})
		}
	}
	return all, nil
}
