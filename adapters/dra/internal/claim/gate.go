package claim

import (
	"context"
	"encoding/json"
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
	// DeviceFiles are the RDMA, VFIO or vhost character devices.
	DeviceFiles []string `json:"deviceFiles,omitempty"`
}

// fileName names a claim's file in the containers, apart from its pod's other claims'.
func fileName(r *Record, claims []*Record) string {
	const most = 255 - len(".json")
	if len(r.Alias) > most || slices.ContainsFunc(claims, func(other *Record) bool { return other != r && other.Alias == r.Alias }) {
		return r.UID + ".json"
	}
	return r.Alias + ".json"
}

// sandboxDir is where each claim's gate mounts its sandbox's namespace, under the claim's
// UID. That shows in NRI which claims a container refers to, whatever the runtime.
func sandboxDir(driver string) string { return path.Join("/run", driver, ".sandbox") }

// openGate records a claim's loans and lets its containers start.
func openGate(ctx context.Context, node *Node, r *Record, loans []netnsmove.Loan, file string, hasUserNamespace bool) error {
	gate := cdi.Gate{
		Netns: r.Sandbox.Netns, NetnsMount: path.Join(sandboxDir(node.Driver), r.UID), HasUserNamespace: hasUserNamespace,
		File: node.Store.infoPath(r.UID), FileMount: path.Join("/run", node.Driver, file),
	}
	content := info{Claim: r.Name}
	for i, loan := range loans {
		r.NICs[i].Interface = summary(loan.Interface)
		content.Interfaces = append(content.Interfaces, describeLoan(r.NICs[i], loan))
		gate.Devices = append(gate.Devices, cdi.Device{
			Name: r.cdiName(i), Nodes: r.NICs[i].asLent(loan).Files(), Env: []string{r.marker(node.Driver, i) + "=1"},
		})
	}
	r.setCondition(condition{Reason: reasonAttached})
	if err := node.Store.enter(r, gateOpened); err != nil {
		return err
	}
	data, _ := json.MarshalIndent(content, "", "  ") // it holds only plain values
	if err := cdi.WriteForContainers(gate.File, append(data, '\n')); err != nil {
		return err
	}
	if err := node.Metadata.update(ctx, node, r); err != nil {
		node.Log.Warn("a claim's device metadata will lack its interfaces", "claim", r.String(), "error", err)
	}
	return node.Store.Gates.Open(r.UID, gate)
}

// summary is as much of an interface as a claim's status shows.
func summary(link netnsmove.Interface) netnsmove.Interface {
	return netnsmove.Interface{Name: link.Name, MAC: link.MAC, Addresses: link.Addresses}
}

func describeLoan(n NIC, loan netnsmove.Loan) infoInterface {
	link := loan.Interface
	entry := infoInterface{
		Name: link.Name, Request: n.Request, Device: n.Name, PCIAddress: pciAddress(n),
		MAC: link.MAC, MTU: link.MTU, Addresses: link.Addresses, DeviceFiles: n.asLent(loan).Files(),
	}
	if loan.RDMA != nil {
		entry.RDMADevice, entry.GIDs = loan.RDMA.Name, loan.RDMA.GIDs
	}
	return entry
}
