// Package publish turns a node's inventory into devices, and tells the API server and kubelet of them.
package publish

import (
	"context"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/niclend/niclend/internal/wait"
)

// healthRepeat is well within the 30 s after which kubelet calls a device's health unknown.
const healthRepeat = 10 * time.Second

// Publisher tells the cluster of a node's offers. All its fields are required.
type Publisher struct {
	Node   string
	Offers *wait.Latest[[]Offer]
	// Claimed returns the names of the devices that prepared claims hold.
	Claimed func() []string
	// Registered tells of each registration with kubelet.
	Registered <-chan struct{}
}

// Run keeps the node's ResourceSlices up to date until ctx ends.
func (p Publisher) Run(ctx context.Context, helper *kubeletplugin.Helper) error {
	var afterWipe <-chan time.Time
	for {
		offers, changed := p.Offers.Get()
		var again <-chan time.Time
		if slices.ContainsFunc(offers, func(o Offer) bool { return o.Fault != "" }) {
			offers = p.withoutUnhealthy(offers)
			again = time.After(healthRepeat) // a claim on one of them may end
		}
		pools := map[string]resourceslice.Pool{p.Node: {Slices: slicesOf(offers)}}
		if err := helper.PublishResources(ctx, resourceslice.DriverResources{Pools: pools}); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
		case <-again:
		case <-p.Registered:
			// A kubelet that starts deletes the node's slices, and the helper
			// alone would take half a minute to notice.
			afterWipe = time.After(2 * time.Second)
		case <-afterWipe:
		}
	}
}

// withoutUnhealthy keeps faulty NICs from the scheduler. One that a claim holds stays.
func (p Publisher) withoutUnhealthy(offers []Offer) []Offer {
	claimed := p.Claimed()
	return slices.DeleteFunc(slices.Clone(offers), func(o Offer) bool { return o.Fault != "" && !slices.Contains(claimed, o.Name) })
}

// slicesOf returns at least one slice, so that a node with no NICs shows as that.
func slicesOf(offers []Offer) []resourceslice.Slice {
	if len(offers) == 0 {
		return []resourceslice.Slice{{}}
	}
	var all []resourceslice.Slice
	for part := range slices.Chunk(offers, resourceapi.ResourceSliceMaxDevices) {
		devices := make([]resourceapi.Device, len(part))
		for i, o := range part {
			devices[i] = resourceapi.Device{Name: o.Name, Attributes: o.Attributes}
		}
		all = append(all, resourceslice.Slice{Devices: devices})
	}
	return all
}

// WatchHealthStatus tells kubelet of the devices' health until ctx ends.
func (p Publisher) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	for {
		offers, changed := p.Offers.Get()
		devices := make([]kubeletplugin.DeviceHealth, len(offers))
		for i, o := range offers {
			devices[i] = kubeletplugin.DeviceHealth{
				PoolName: p.Node, DeviceName: o.Name, LastUpdated: time.Now(),
				Health: kubeletplugin.HealthStatusHealthy, Message: o.Fault,
			}
			if o.Fault != "" {
				devices[i].Health = kubeletplugin.HealthStatusUnhealthy
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case reports <- kubeletplugin.DeviceHealthReport{Devices: devices}:
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(healthRepeat):
		}
	}
}
