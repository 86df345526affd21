// Package devinfo writes the device-info files of the Network Plumbing Working
// Group, which Multus copies into a pod's network-status annotation.
package devinfo

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/nic"
)

// DevicePluginDir is where Multus looks for a device plugin's files.
const DevicePluginDir = "/var/run/k8s.cni.cncf.io/devinfo/dp"

// PCI describes a PCI function. Only Address is required.
type PCI struct {
	Address    string `json:"pci-address"`
	PFAddress  string `json:"pf-pci-address,omitempty"`
	RDMADevice string `json:"rdma-device,omitempty"`
	// These two come from other device plugins, and are only passed on.
	VhostNet    string `json:"vhost-net,omitempty"`
	Representor string `json:"representor-device,omitempty"`
}

// With returns the description with all that is known of a NIC on the PCI bus.
func (p PCI) With(d nic.Device) PCI {
	p.Address = d.PCI.Address
	if d.VF != nil {
		p.PFAddress = d.VF.PF
	}
	if d.RDMA != nil {
		p.RDMADevice = d.RDMA.Name
	}
	return p
}

type file struct {
	Type    string `json:"type"`
	Version string `json:"version"`
	PCI     PCI    `json:"pci"`
}

// ErrOtherType means that a file describes no PCI function, but a vDPA device or the like.
var ErrOtherType = errors.New("not of type pci")

// FileName is the name of a device plugin's file for one device of a resource,
// such as "amd.com/nic".
func FileName(resource, deviceID string) string {
	return strings.ReplaceAll(resource+"-"+deviceID, "/", "-") + "-device.json"
}

// Read returns the PCI function that a file describes.
func Read(path string) (PCI, error) {
	data, err := jsonconf.ReadFile(path)
	if err != nil {
		return PCI{}, err
	}
	var f file
	if err = json.Unmarshal(data, &f); err == nil && f.Type != "pci" {
		err = ErrOtherType
	}
	if err != nil {
		return PCI{}, fmt.Errorf("device-info file %s: %w", path, err)
	}
	return f.PCI, nil
}

// Write creates or replaces a file, and its directory. No reader sees half of it.
func Write(path string, pci PCI) error {
	data, err := json.Marshal(file{Type: "pci", Version: "1.1.0", PCI: pci})
	if err != nil {
		return err
	}
	return statedir.WriteFile(path, data, 0o444)
}
