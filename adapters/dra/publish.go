package dra

import (
	"context"
	"slices"
	"sync"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
)

// healthRepeat is well within the 30 s after which kubelet calls a device's health unknown.
const healthRepeat = 10 * time.Second

// catalog holds the present offers. Its zero value is empty.
type catalog struct {
	mu      sync.Mutex
	offers  []offer
	changed chan struct{}
}

// read returns the offers, which must not be changed, and a channel that is
// closed when they are out of date.
func (c *catalog) read() ([]offer, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.offers, c.changed
}

func (c *catalog) set(offers []offer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offers = offers; c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// publish keeps the node's ResourceSlices up to date until ctx ends.
func (d *Driver) publish(ctx context.Context, helper *kubeletplugin.Helper) error {
	var afterWipe <-chan time.Time
	for {
		offers, changed := d.catalog.read()
		var again <-chan time.Time
		if slices.ContainsFunc(offers, func(o offer) bool { return o.Fault != "" }) {
			offers = d.withoutUnhealthy(offers)
			again = time.After(healthRepeat) // a claim on one of them may end
		}
		pools := map[string]resourceslice.Pool{d.opts.NodeName: {Slices: slicesOf(offers)}}
		if err := helper.PublishResources(ctx, resourceslice.DriverResources{Pools: pools}); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
		case <-again:
		case <-d.welcomed:
			// A kubelet that starts deletes the node's slices, and the helper
			// alone would take half a minute to notice.
			afterWipe = time.After(2 * time.Second)
		case <-afterWipe:
		}
	}
}

// withoutUnhealthy keeps faulty NICs from the scheduler. One that a claim holds stays.
func (d *Driver) withoutUnhealthy(offers []offer) []offer {
	claimed := map[string]bool{}
	records, _, _ := d.store.list() // In doubt a faulty NIC is withheld. Reconciling reports why.
	for _, r := range records {
		for _, n := range r.NICs {
			claimed[n.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(offers), func(o offer) bool { return o.Fault != "" && !claimed[o.name] })
}

// slicesOf returns at least one slice, so that a node with no NICs shows as that.
func slicesOf(offers []offer) []resourceslice.Slice {
	if len(offers) == 0 {
		return []resourceslice.Slice{{}}
	}
	var all []resourceslice.Slice
	for part := range slices.Chunk(offers, resourceapi.ResourceSliceMaxDevices) {
		devices := make([]resourceapi.Device, len(part))
		for i, o := range part {
			devices[i] = resourceapi.Device{Name: o.name, Attributes: o.attributes}
		}
		all = append(all, resourceslice.Slice{Devices: devices})
	}
	return all
}

func (p kubeletPlugin) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	for {
		offers, changed := p.d.catalog.read()
		devices := make([]kubeletplugin.DeviceHealth, len(offers))
		for i, o := range offers {
			devices[i] = kubeletplugin.DeviceHealth{
				PoolName: p.d.opts.NodeName, DeviceName: o.name, LastUpdated: time.Now(),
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
