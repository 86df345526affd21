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
	"github.com/niclend/niclend/internal/wait"
)

// resource is one pool as kubelet sees it.
type resource struct {
	api.UnimplementedDevicePluginServer

	plugin       *Plugin
	pool         *pool.Pool
	name, socket string
	log          *slog.Logger

	entries wait.Latest[[]pool.Entry] // nil until the first look at the node
	unready wait.Latest[error]
}

func newResource(p *Plugin, spec *pool.Pool) *resource {
	name := cmp.Or(spec.Prefix, p.opts.ResourcePrefix) + "/" + spec.Name
	r := &resource{plugin: p, pool: spec, name: name, socket: socketPath(p.opts.KubeletDir, name), log: p.log.With("resource", name)}
	r.unready.Set(errNotRunning)
	return r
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
	before, _ := r.entries.Get()
	refused := func(e pool.Entry) bool { return e.Fault == errExclusive.Error() }
	if slices.ContainsFunc(own, refused) && !slices.ContainsFunc(before, refused) {
		r.log.Error("NICs are reported unhealthy", "reason", errExclusive)
	}
	if before == nil && len(own) == 0 {
		r.log.Warn("the pool has no NIC on this node")
	}
	r.entries.Set(own)
}

func (r *resource) ready() error {
	if err, _ := r.unready.Get(); err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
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
		entries, changed := r.entries.Get()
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
