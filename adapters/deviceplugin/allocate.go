package deviceplugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/niclend/niclend/adapters/internal/devinfo"
	"github.com/niclend/niclend/adapters/internal/pool"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

var errExclusive = errors.New("RDMA is in exclusive namespace mode, where device numbers change after kubelet has fixed them, " +
	"so a container could get another NIC's device; use shared mode or the DRA driver, or drop isRdma from the pool")

// Allocate says what each container gets with its NICs. It moves nothing.
func (r *resource) Allocate(ctx context.Context, request *api.AllocateRequest) (_ *api.AllocateResponse, err error) {
	defer func(start time.Time) { r.plugin.metrics.Observe("allocate", start, err) }(time.Now())
	response := &api.AllocateResponse{}
	for _, container := range request.ContainerRequests {
		// Multus gives IDs to net1, net2, ... in this order.
		ids := slices.Compact(slices.Sorted(slices.Values(container.DevicesIds)))
		answer, err := r.allocate(ctx, ids)
		if err != nil {
			r.log.Error("cannot allocate", "nics", ids, "error", err)
			return nil, err
		}
		r.log.Info("allocated", "nics", ids)
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return response, nil
}

func (r *resource) allocate(ctx context.Context, ids []string) (*api.ContainerAllocateResponse, error) {
	devices, err := r.lookUp(ids)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(devices, func(o offer) bool { return o.Pool.WantsRDMA(o.Device) }) {
		if err := r.plugin.rdmaProblem(); err != nil {
			return nil, fmt.Errorf("%w: %w", netnsmove.ErrUnavailable, err)
		}
	}
	variable := "PCIDEVICE_" + strings.ToUpper(strings.NewReplacer("/", "_", ".", "_").Replace(r.name))
	answer := &api.ContainerAllocateResponse{Envs: map[string]string{variable: strings.Join(ids, ",")}}
	infos := map[string]info{}
	var nodes []string
	for i, o := range devices {
		d := o.Device
		if prepare := r.plugin.opts.Prepare; prepare != nil && !o.Pool.DisableDeviceConfig {
			if err := prepare(ctx, r.name, d); err != nil {
				return nil, fmt.Errorf("prepare %s: %w", d.ID, err)
			}
		}
		// A plugin that this one replaced deletes files of the same name. A pod works without one.
		if d.PCI != nil {
			if err := devinfo.Write(r.deviceInfo(d)); err != nil {
				r.log.Warn("cannot write a device-info file", "error", err)
			}
		}
		answer.Envs[variable+"_"+strconv.Itoa(i)] = d.ID
		var more []string
		infos[d.ID], more = describe(o.Pool, d)
		nodes = append(nodes, more...)
	}
	slices.Sort(nodes)
	for _, node := range slices.Compact(nodes) {
		answer.Devices = append(answer.Devices, &api.DeviceSpec{HostPath: node, ContainerPath: node, Permissions: "rw"})
	}
	text, err := json.Marshal(infos)
	answer.Envs[variable+"_INFO"] = string(text)
	return answer, err
}

func (r *resource) lookUp(ids []string) ([]offer, error) {
	entries, _ := r.offers.Get()
	var devices []offer
	for _, id := range ids {
		i := slices.IndexFunc(entries, func(e offer) bool { return e.Device.ID == id })
		if i < 0 {
			return nil, fmt.Errorf("%w: %q is not in %s", nic.ErrNotFound, id, r.name)
		}
		if entries[i].Cordon != nil { // kubelet has yet to hear of it
			return nil, fmt.Errorf("%s: %w", id, netnsmove.ErrCordoned)
		}
		devices = append(devices, entries[i])
	}
	return devices, nil
}

// info is one NIC in the _INFO variable, in the SR-IOV device plugin's format.
type info struct {
	Generic struct {
		DeviceID string `json:"deviceID"`
	} `json:"generic"`
	RDMA  map[string]string `json:"rdma,omitempty"`
	VFIO  map[string]string `json:"vfio,omitempty"`
	UIO   map[string]string `json:"uio,omitempty"`
	Extra map[string]string `json:"extra,omitempty"`
}

// describe returns what a container is told of a NIC, and the device files it gets.
func describe(p *pool.Pool, d nic.Device) (in info, nodes []string) {
	in = info{RDMA: map[string]string{}, VFIO: map[string]string{}, UIO: map[string]string{}, Extra: p.AdditionalInfo(d)}
	in.Generic.DeviceID = d.ID
	if p.WantsRDMA(d) {
		in.RDMA["rdma_dev"] = d.RDMA.Name
		for _, c := range d.RDMA.CharDevices {
			in.RDMA[strings.TrimRight(path.Base(c.Path), "0123456789")] = c.Path
			nodes = append(nodes, c.Path)
		}
	}
	if d.Userspace != nil {
		for _, c := range d.Userspace.CharDevices {
			switch {
			case c.Path == "/dev/vfio/vfio":
				in.VFIO["mount"] = c.Path
			case path.Dir(c.Path) == "/dev/vfio":
				in.VFIO["dev-mount"] = c.Path
			case path.Dir(c.Path) == "/dev":
				in.UIO["mount"] = c.Path
			}
			nodes = append(nodes, c.Path)
		}
	}
	return in, nodes
}

// rdmaProblem says why RDMA devices cannot be passed by path.
func (p *Plugin) rdmaProblem() error {
	exclusive, err := p.rdmaExclusive()
	switch {
	case err != nil:
		return fmt.Errorf("cannot read the RDMA namespace mode: %w", err)
	case exclusive:
		return errExclusive
	}
	return nil
}
