package deviceplugin

import (
	"context"
	"path/filepath"

	"github.com/niclend/niclend/adapters/internal/devinfo"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/nic"
)

// keepDeviceInfo keeps a file for each PCI NIC until ctx ends. Allocate alone
// would not do: Multus reads them for each new sandbox, also after a
// restart of the plugin, when kubelet does not allocate again.
func (r *resource) keepDeviceInfo(ctx context.Context) {
	written := map[string]devinfo.PCI{}
	for stopping := false; ; {
		entries, changed := r.current()
		wanted := map[string]bool{}
		for _, e := range entries {
			if stopping || e.Device.PCI == nil {
				continue
			}
			path, info := r.deviceInfo(e.Device)
			if wanted[path] = true; written[path] != info {
				r.writeDeviceInfo(path, info)
				written[path] = info
			}
		}
		for path := range written {
			if wanted[path] {
				continue
			}
			delete(written, path)
			if err := statedir.RemoveFile(path); err != nil {
				r.log.Warn("cannot remove a device-info file", "error", err)
			}
		}
		if stopping {
			return
		}
		select {
		case <-ctx.Done():
			stopping = true
		case <-changed:
		}
	}
}

// deviceInfo returns the path and the content of a PCI NIC's file.
func (r *resource) deviceInfo(d nic.Device) (string, devinfo.PCI) {
	info := devinfo.PCI{Address: d.PCI.Address}
	if d.VF != nil {
		info.PFAddress = d.VF.PF
	}
	if d.RDMA != nil {
		info.RDMADevice = d.RDMA.Name
	}
	return filepath.Join(r.plugin.opts.DeviceInfoDir, devinfo.FileName(r.name, d.ID)), info
}

// writeDeviceInfo only logs a failure, as a pod works without the file.
func (r *resource) writeDeviceInfo(path string, info devinfo.PCI) {
	if err := devinfo.Write(path, info); err != nil {
		r.log.Warn("cannot write a device-info file", "error", err)
	}
}
