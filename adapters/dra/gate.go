package dra

import (
	"net/netip"
	"path"
	"slices"

	"github.com/niclend/niclend/adapters/internal/cdi"
	"github.com/niclend/niclend/netnsmove"
)

// info is the file that describes a claim's NICs to its containers.
type info struct {
	Claim      string          `json:"claim"`
	Interfaces []infoInterface `json:"interfaces"`
}

type infoInterface struct {
	Name       string          `json:"name"`
	Request    string          `json:"request"`
	Device     string          `json:"device"`
	PCIAddress string          `json:"pciAddress,omitempty"`
	MAC        string          `json:"mac,omitempty"`
	MTU        int             `json:"mtu,omitempty"`
	Addresses  []netip.Prefix  `json:"addresses,omitempty"`
	RDMADevice string          `json:"rdmaDevice,omitempty"`
	GIDs       []netnsmove.GID `json:"gids,omitempty"`
	// DeviceFiles are the RDMA or VFIO character devices.
	DeviceFiles []string `json:"deviceFiles,omitempty"`
}

// fileName names a claim's file in the containers, apart from its pod's other claims'.
func fileName(r *record, claims []*record) string {
	const most = 255 - len(".json")
	if len(r.Alias) > most || slices.ContainsFunc(claims, func(other *record) bool { return other != r && other.Alias == r.Alias }) {
		return r.UID + ".json"
	}
	return r.Alias + ".json"
}

// netnsMount is where a claim's gate mounts its sandbox's namespace. It shows
// in NRI which claims a container refers to, whatever the runtime.
func (d *Driver) netnsMount(uid string) string {
	return path.Join("/run", d.opts.DriverName, ".sandbox", uid)
}

// openGate records a claim's loans and lets its containers start.
func (d *Driver) openGate(r *record, loans []netnsmove.Loan, file string) error {
	gate := cdi.Gate{
		Netns: r.Sandbox.Netns, NetnsMount: d.netnsMount(r.UID),
		File: d.store.infoPath(r.UID), FileMount: path.Join("/run", d.opts.DriverName, file),
	}
	content := info{Claim: r.Name}
	for i, loan := range loans {
		n := &r.NICs[i]
		link := loan.Interface
		n.Interface = netnsmove.Interface{Name: link.Name, MAC: link.MAC, Addresses: link.Addresses}
		entry := describeLoan(*n, loan)
		content.Interfaces = append(content.Interfaces, entry)
		gate.Devices = append(gate.Devices, cdi.Device{Name: r.cdiName(i), Nodes: entry.DeviceFiles})
	}
	r.Filled = true
	r.setCondition(condition{Reason: reasonAttached})
	if err := d.store.put(r); err != nil {
		return err
	}
	if err := cdi.WriteJSON(gate.File, content); err != nil {
		return err
	}
	return d.gates.Open(r.UID, gate)
}

func describeLoan(n claimedNIC, loan netnsmove.Loan) infoInterface {
	link := loan.Interface
	entry := infoInterface{
		Name: link.Name, Request: n.Request, Device: n.Name, PCIAddress: pciAddress(n),
		MAC: link.MAC, MTU: link.MTU, Addresses: link.Addresses,
	}
	// These are read after the move, which can renumber an RDMA device's files.
	if rdma := loan.RDMA; rdma != nil {
		entry.RDMADevice, entry.GIDs, entry.DeviceFiles = rdma.Name, rdma.GIDs, slices.Clone(rdma.CharDevices)
	}
	if userspace := loan.Device.Userspace; userspace != nil {
		for _, device := range userspace.CharDevices {
			entry.DeviceFiles = append(entry.DeviceFiles, device.Path)
		}
	}
	return entry
}
