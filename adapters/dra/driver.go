package dra

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/niclend/niclend/adapters/internal/cdi"
	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/metrics"
	"github.com/niclend/niclend/adapters/internal/nriconn"
	"github.com/niclend/niclend/adapters/internal/pool"
	"github.com/niclend/niclend/adapters/internal/reconcile"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/netnsmove"
)

const (
	// nriIndex puts the driver ahead of plugins that configure the NICs it lends.
	nriIndex = "10"
	// apiTimeout bounds a call to the API server that has no deadline of its own.
	apiTimeout = 10 * time.Second
	// stepTimeout bounds a step of reconciling, which may run a hook or a plugin, as kubelet bounds its calls.
	stepTimeout = 45 * time.Second
	// The pauses between tries of something that failed.
	firstPause, lastPause = 250 * time.Millisecond, 15 * time.Second
)

// Driver serves one node. What it knows of claims is in files under the state
// directory, which any number of instances may share.
type Driver struct {
	opts    Options
	log     *slog.Logger
	pools   *pool.Config
	store   store
	leases  leases
	gates   cdi.Dir
	metrics *metrics.Metrics
	nri     *nriconn.Conn
	catalog catalog
	pins    pins
	// lender is replaced once the node's addresses are known.
	lender     atomic.Pointer[netnsmove.Lender]
	registered atomic.Bool
	// nudge starts a round of reconciling, and welcomed tells of a registration with kubelet.
	nudge, welcomed chan struct{}

	// Run sets these before anything reads them.
	events    *kube.Events
	statuses  workqueue.TypedRateLimitingInterface[string]
	sandboxes *sandboxes
}

// New checks the options. It touches neither the node nor the cluster.
func New(opts Options) (*Driver, error) {
	opts.DriverName = cmp.Or(opts.DriverName, DefaultDriverName)
	opts.KubeletDir = cmp.Or(opts.KubeletDir, "/var/lib/kubelet")
	if err := checkOptions(opts); err != nil {
		return nil, err
	}
	lender, err := netnsmove.New(opts.Core)
	if err != nil {
		return nil, err
	}
	// The runtime mounts files from here, and has another working directory.
	stateDir, err := filepath.Abs(cmp.Or(opts.Core.StateDir, netnsmove.DefaultStateDir))
	if err != nil {
		return nil, err
	}
	d := &Driver{
		opts:  opts,
		log:   cmp.Or(opts.Core.Logger, slog.New(slog.DiscardHandler)),
		pools: pool.Physical(),
		store: store{dir: filepath.Join(stateDir, "dra", opts.DriverName)},
		leases: leases{
			dir:     statedir.Dir(filepath.Join(opts.KubeletDir, "plugins", opts.DriverName, "leases")),
			cniPath: cmp.Or(opts.CNIBinDir, "/opt/cni/bin"), root: opts.HostRoot,
		},
		gates: cdi.Dir{Path: cmp.Or(opts.CDIDir, cdi.DefaultDir), Vendor: opts.DriverName},
		nudge: make(chan struct{}, 1), welcomed: make(chan struct{}, 1),
	}
	d.pins.store = d.store
	d.lender.Store(lender)
	if opts.Pools != nil {
		if d.pools, err = pool.Parse(opts.Pools); err != nil {
			return nil, fmt.Errorf("pool config: %w", err)
		}
	}
	for _, warning := range d.pools.Warnings {
		d.log.Warn("pool config: " + warning)
	}
	d.nri, err = nriconn.New(nriconn.Options{
		Name: opts.DriverName, Index: nriIndex, Socket: opts.NRISocket, FailRequests: opts.NRIFailRequests, Logger: d.log,
	}, nriconn.Handlers{
		Synchronize:      d.synchronize,
		RunPodSandbox:    d.runPodSandbox,
		StopPodSandbox:   d.stopPodSandbox,
		RemovePodSandbox: d.stopPodSandbox,
		CreateContainer:  d.createContainer,
	})
	if err != nil {
		return nil, err
	}
	if d.metrics, err = metrics.New(opts.Metrics, lender); err != nil {
		return nil, err
	}
	return d, nil
}

func checkOptions(opts Options) error {
	name := opts.DriverName
	switch {
	case opts.Client == nil:
		return errors.New("the option Client is missing")
	case opts.NodeName == "":
		return errors.New("the option NodeName is missing")
	// CDI wants a vendor to start with a letter.
	case len(name) > resourceapi.DriverNameMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 || name[0] < 'a':
		return fmt.Errorf("driver name %q: want a domain in lower case that starts with a letter, of at most 63 characters", name)
	case opts.PodUID != "" && !validUID(opts.PodUID):
		return fmt.Errorf("pod UID %q: want letters, digits and hyphens", opts.PodUID)
	}
	return nil
}

// Run serves until ctx ends, and then returns nil. NICs stay in their pods. It
// waits for the API server, kubelet and the runtime, and outlasts their
// restarts. Call it once.
func (d *Driver) Run(ctx context.Context) error {
	if err := os.MkdirAll(d.gates.Path, 0o755); err != nil {
		return err
	}
	group, running := errgroup.WithContext(kube.WithLogger(ctx, d.log))
	d.events = kube.NewEvents(running, d.opts.Client.CoreV1(), d.opts.DriverName, d.opts.NodeName, d.log)
	d.statuses = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstPause, lastPause))
	d.sandboxes = newSandboxes(running)

	// Pods whose claims are prepared get their NICs with no help from the API server.
	var parts sync.WaitGroup
	parts.Go(func() { d.nri.Run(running) })
	parts.Go(func() { d.reconcile(running) })
	parts.Go(func() { d.writeStatuses(running) })
	group.Go(func() error { return d.serveKubelet(running, group) })
	err := group.Wait()
	parts.Wait()
	d.sandboxes.work.Wait()
	d.pins.close()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Ready says why the driver cannot serve at present, or returns nil.
func (d *Driver) Ready(ctx context.Context) error {
	var unregistered error
	if !d.registered.Load() {
		unregistered = errors.New("not registered with kubelet")
	}
	return errors.Join(unregistered, d.nri.Ready(), d.lender.Load().Ready(ctx))
}

// serveKubelet publishes the NICs and answers kubelet until ctx ends.
func (d *Driver) serveKubelet(ctx context.Context, group *errgroup.Group) error {
	nodeUID, addresses, err := d.awaitNode(ctx)
	if err != nil {
		return err
	}
	core := d.opts.Core
	core.Host.ProtectedAddresses = slices.Concat(core.Host.ProtectedAddresses, addresses)
	lender, err := netnsmove.New(core)
	if err != nil {
		return err
	}
	d.lender.Store(lender)

	_, listed := d.catalog.read()
	group.Go(func() error {
		inventory := pool.Inventory{Config: d.pools, Lender: lender, Host: core.Host, Grace: d.opts.HealthGrace, Stray: d.nudge, Logger: d.log}
		return inventory.Run(ctx, func(entries []pool.Entry) { d.catalog.set(d.offers(entries)) })
	})
	select {
	case <-listed: // Prepare needs the list
	case <-ctx.Done():
		return ctx.Err()
	}

	dataDir := filepath.Join(d.opts.KubeletDir, "plugins", d.opts.DriverName)
	if err := os.MkdirAll(dataDir, 0o750); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	helper, err := kubeletplugin.Start(ctx, kubeletPlugin{d, fail},
		kubeletplugin.DriverName(d.opts.DriverName),
		kubeletplugin.KubeClient(d.opts.Client),
		kubeletplugin.NodeName(d.opts.NodeName),
		kubeletplugin.NodeUID(nodeUID),
		kubeletplugin.RollingUpdate(types.UID(d.opts.PodUID)),
		kubeletplugin.RegistrarDirectoryPath(filepath.Join(d.opts.KubeletDir, "plugins_registry")),
		kubeletplugin.PluginDataDirectoryPath(dataDir),
		// The default has the whole UID, which leaves a socket's path no room for a long driver name.
		kubeletplugin.PluginSocket(fmt.Sprintf("dra-%.4x.sock", sha256.Sum256([]byte(d.opts.PodUID)))),
		kubeletplugin.Serialize(false), // each claim has a lock, which the NRI hooks take too
		kubeletplugin.GRPCInterceptor(d.noteRegistration),
	)
	if err != nil {
		return err
	}
	defer helper.Stop()
	defer d.registered.Store(false)
	return d.publish(ctx, helper)
}

// awaitNode returns the node's UID and addresses. Until they are known, any NIC
// could be the one that kubelet needs.
func (d *Driver) awaitNode(ctx context.Context) (uid types.UID, addresses []netip.Addr, err error) {
	known := wait.Until(ctx, firstPause, lastPause, func() bool {
		uid, addresses, err = d.readNode(ctx)
		if err != nil && ctx.Err() == nil {
			d.log.Warn("cannot read the node; will keep trying", "node", d.opts.NodeName, "error", err)
		}
		return err == nil
	})
	if !known {
		return "", nil, ctx.Err()
	}
	return uid, addresses, nil
}

func (d *Driver) readNode(ctx context.Context) (types.UID, []netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	node, err := d.opts.Client.CoreV1().Nodes().Get(ctx, d.opts.NodeName, metav1.GetOptions{})
	if err != nil {
		return "", nil, err
	}
	var addresses []netip.Addr
	for _, entry := range node.Status.Addresses {
		if address, err := netip.ParseAddr(entry.Address); err == nil { // Others are host names.
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return "", nil, errors.New("it has no IP address yet")
	}
	return node.UID, addresses, nil
}

// noteRegistration stands in for Helper.RegistrationStatus, which reads without a lock.
func (d *Driver) noteRegistration(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if status, ok := request.(*registerapi.RegistrationStatus); ok {
		d.registered.Store(status.GetPluginRegistered())
		reconcile.Nudge(d.welcomed)
	}
	return next(ctx, request)
}

// kubeletPlugin keeps the methods that kubelet calls out of the Driver's API.
type kubeletPlugin struct {
	d    *Driver
	fail context.CancelCauseFunc
}

func (p kubeletPlugin) PrepareResourceClaims(ctx context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		start := time.Now()
		devices, err := p.d.prepare(ctx, claim)
		p.d.metrics.Observe("prepare", start, err)
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	reconcile.Nudge(p.d.nudge) // a sandbox may be there already, if the state directory was lost
	return results, nil
}

func (p kubeletPlugin) UnprepareResourceClaims(ctx context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		start := time.Now()
		results[claim.UID] = p.d.unprepare(ctx, string(claim.UID))
		p.d.metrics.Observe("unprepare", start, results[claim.UID])
	}
	return results, nil
}

func (p kubeletPlugin) HandleError(_ context.Context, err error, msg string) {
	if errors.Is(err, kubeletplugin.ErrRecoverable) {
		p.d.log.Warn(msg, "error", err)
		return
	}
	p.fail(fmt.Errorf("%s: %w", msg, err))
}
