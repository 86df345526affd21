package deviceplugin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/niclend/niclend/adapters/internal/pool"
)

// resource is one pool as kubelet sees it.
type resource struct {
	api.UnimplementedDevicePluginServer

	plugin       *Plugin
	pool         *pool.Pool
	name, socket string
	log          *slog.Logger

	mu      sync.Mutex    // guards the rest
	entries []pool.Entry  // nil until the first look at the node; replaced, never changed
	changed chan struct{} // closed when entries is replaced
	unready error
}

func newResource(p *Plugin, spec *pool.Pool) *resource {
	name := cmp.Or(spec.Prefix, p.opts.ResourcePrefix) + "/" + spec.Name
	return &resource{
		plugin: p, pool: spec, name: name, socket: socketPath(p.opts.KubeletDir, name),
		log: p.log.With("resource", name), changed: make(chan struct{}), unready: errNotRunning,
	}
}

// own picks this resource's entries, and marks those that it cannot hand out safely.
func (r *resource) own(all []pool.Entry) []pool.Entry {
	own := []pool.Entry{}
	rdmaProblem := sync.OnceValue(r.plugin.rdmaProblem)
	for _, e := range all {
		if e.Pool != r.pool {
			continue
		}
		if e.Fault == "" && r.pool.WantsRDMA(e.Device) && rdmaProblem() != nil {
			e.Fault = rdmaProblem().Error()
		}
		own = append(own, e)
	}
	return own
}

func (r *resource) update(all []pool.Entry) {
	own := r.own(all)
	r.mu.Lock()
	defer r.mu.Unlock()
	refused := func(e pool.Entry) bool { return e.Fault == errExclusive.Error() }
	if slices.ContainsFunc(own, refused) && !slices.ContainsFunc(r.entries, refused) {
		r.log.Error("NICs are reported unhealthy", "reason", errExclusive)
	}
	if r.entries == nil && len(own) == 0 {
		r.log.Warn("the pool has no NIC on this node")
	}
	r.entries = own
	close(r.changed)
	r.changed = make(chan struct{})
}

// current returns the entries and a channel that is closed when they change.
func (r *resource) current() ([]pool.Entry, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries, r.changed
}

func (r *resource) setUnready(why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unready = why
}

func (r *resource) ready() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unready != nil {
		return fmt.Errorf("%s: %w", r.name, r.unready)
	}
	return nil
}

func options() *api.DevicePluginOptions {
	return &api.DevicePluginOptions{GetPreferredAllocationAvailable: true}
}

func (*resource) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return options(), nil
}

// ListAndWatch sends the list at once, and again when it differs in what kubelet sees.
func (r *resource) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	var sent *api.ListAndWatchResponse
	for {
		entries, changed := r.current()
		if list := r.list(entries); sent == nil || !proto.Equal(list, sent) {
			if err := stream.Send(list); err != nil {
				return err
			}
			sent = list
		}
		select {
		case <-stream.Context().Done():
			return nil
		case <-changed:
		}
	}
}

func (r *resource) list(entries []pool.Entry) *api.ListAndWatchResponse {
	list := &api.ListAndWatchResponse{}
	for _, e := range entries {
		d := &api.Device{ID: e.Device.ID, Health: api.Healthy}
		if e.Fault != "" {
			d.Health = api.Unhealthy
		}
		if pci := e.Device.PCI; pci != nil && pci.NUMANode >= 0 && !r.pool.ExcludeTopology {
			d.Topology = &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: int64(pci.NUMANode)}}}
		}
		list.Devices = append(list.Devices, d)
	}
	return list
}
