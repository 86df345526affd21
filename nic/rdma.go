package nic

import (
	"cmp"
	"path"
	"slices"

	"github.com/niclend/niclend/internal/rdma"
	"github.com/niclend/niclend/internal/rtnl"
)

// rdma describes the RDMA device of the function at dir.
func (fs sysfs) rdma(dir string) *RDMA {
	names := fs.list(dir + "/infiniband")
	if len(names) == 0 {
		return nil
	}
	return fs.rdmaDevice(dir, names[0])
}

// rdmaDevice describes a device whose character devices are listed under dir.
func (fs sysfs) rdmaDevice(dir, name string) *RDMA {
	r := &RDMA{Name: name}
	for _, class := range []string{"infiniband_verbs", "infiniband_mad"} {
		for _, name := range slices.Backward(fs.list(dir + "/" + class)) { // umad before issm
			entry := dir + "/" + class + "/" + name
			if cmp.Or(fs.text(entry+"/ibdev"), r.Name) == r.Name {
				r.CharDevices = append(r.CharDevices, fs.charDevice("/dev/infiniband/"+name, entry))
			}
		}
	}
	if entry := "/sys/class/misc/rdma_cm"; fs.exists(entry) {
		r.CharDevices = append(r.CharDevices, fs.charDevice("/dev/infiniband/rdma_cm", entry))
	}
	return r
}

// listSoftRDMA asks only a kernel that shows signs of such devices, since the question would load its RDMA core.
func (h *host) listSoftRDMA() ([]rdma.Software, error) {
	if !slices.ContainsFunc([]string{"/sys/devices/virtual/infiniband", "/sys/module/rdma_rxe", "/sys/module/siw"}, h.fs.exists) {
		return nil, nil
	}
	return rdma.ListSoftware(h.ns)
}

// rdmaOf returns the RDMA device of a link's hardware, which may be nil, or else a software device over the link.
// Older kernels list a software device under the hardware too.
func (h *host) rdmaOf(l *rtnl.Link, hardware *RDMA) *RDMA {
	for _, s := range h.softRDMA {
		if s.LinkIndex == l.Index && (hardware == nil || hardware.Name == s.Name) {
			dir, _ := h.fs.resolve("/sys/class/infiniband/" + s.Name)
			r := h.fs.rdmaDevice(path.Dir(path.Dir(dir)), s.Name)
			r.Software = s.Type
			return r
		}
	}
	return hardware
}
