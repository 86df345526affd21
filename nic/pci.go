package nic

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
)

const pciDevices = "/sys/bus/pci/devices"

// PCI describes a PCI function. IDs are in lower-case hexadecimal without "0x".
type PCI struct {
	Address         string `json:"address"` // "0000:41:00.0"; the domain can be longer
	Vendor          string `json:"vendor,omitempty"`
	Device          string `json:"device,omitempty"`
	SubsystemVendor string `json:"subsystemVendor,omitempty"`
	SubsystemDevice string `json:"subsystemDevice,omitempty"`
	Class           string `json:"class,omitempty"` // six digits: "020000" is Ethernet
	Driver          string `json:"driver,omitempty"`
	Root            string `json:"root,omitempty"` // the root complex, such as "pci0000:40"
	// Bridges are the addresses of the bridges above the function, root port first.
	Bridges    []string `json:"bridges,omitempty"`
	NUMANode   int      `json:"numaNode"`             // -1 if unknown
	IOMMUGroup string   `json:"iommuGroup,omitempty"` // empty without an IOMMU
	ACPIIndex  string   `json:"acpiIndex,omitempty"`  // the firmware's number for an onboard device
}

// LookupPCI describes any PCI function. The error matches ErrInvalid or ErrNotFound.
func LookupPCI(ctx context.Context, address string, opts Options) (*PCI, error) {
	if address == "" {
		return nil, invalid("pci", address, "it is empty")
	}
	s, err := Selector{PCI: address}.normalize()
	if err != nil {
		return nil, err
	}
	fs, err := openSysfs(ctx, opts)
	if err != nil {
		return nil, err
	}
	dir, ok := fs.resolve(pciDevices + "/" + s.PCI)
	if !ok {
		return nil, fmt.Errorf("%w: %v", ErrNotFound, s)
	}
	pci := fs.pci(dir)
	return pci, *fs.shortage
}

// Accelerators lists the GPUs and other accelerators, by address: display
// controllers, processing accelerators and co-processors. It leaves out the
// display controllers of common BMCs.
func Accelerators(ctx context.Context, opts Options) ([]*PCI, error) {
	fs, err := openSysfs(ctx, opts)
	if err != nil {
		return nil, err
	}
	const aspeed, matrox = "1a03", "102b"
	var found []*PCI
	for _, address := range fs.list(pciDevices) {
		class := fs.hex(pciDevices + "/" + address + "/class")
		if !strings.HasPrefix(class, "03") && !strings.HasPrefix(class, "12") && !strings.HasPrefix(class, "0b40") {
			continue
		}
		if dir, ok := fs.resolve(pciDevices + "/" + address); ok {
			if p := fs.pci(dir); p != nil && p.Vendor != aspeed && p.Vendor != matrox {
				found = append(found, p)
			}
		}
	}
	return found, *fs.shortage
}

// pci describes the nearest PCI function at or above dir, or returns nil.
func (fs sysfs) pci(dir string) *PCI {
	for !isPCIAddress(path.Base(dir)) {
		if dir = path.Dir(dir); dir == "/" || dir == "." {
			return nil
		}
	}
	p := &PCI{
		Address:         path.Base(dir),
		Vendor:          fs.hex(dir + "/vendor"),
		Device:          fs.hex(dir + "/device"),
		SubsystemVendor: fs.hex(dir + "/subsystem_vendor"),
		SubsystemDevice: fs.hex(dir + "/subsystem_device"),
		Class:           fs.hex(dir + "/class"),
		Driver:          fs.target(dir + "/driver"),
		NUMANode:        fs.number(dir+"/numa_node", -1),
		IOMMUGroup:      fs.target(dir + "/iommu_group"),
		ACPIIndex:       fs.text(dir + "/acpi_index"),
	}
	for part := range strings.SplitSeq(path.Dir(dir), "/") {
		switch {
		case isPCIAddress(part):
			p.Bridges = append(p.Bridges, part)
		case p.Root == "" && strings.HasPrefix(part, "pci") && strings.Contains(part, ":") && !strings.Contains(part, "@"):
			p.Root = part
		}
	}
	return p
}

// vfIndex returns the number of the VF at dir within the PF at pfDir, or -1.
func (fs sysfs) vfIndex(dir, pfDir string) int {
	vf := path.Base(dir)
	is := func(i int) bool { return fs.target(pfDir+"/virtfn"+strconv.Itoa(i)) == vf }
	// SR-IOV spaces VFs evenly, which saves reading hundreds of links for each.
	if stride := fs.number(pfDir+"/sriov_stride", 0); stride > 0 {
		i := (routingID(vf) - routingID(path.Base(pfDir)) - fs.number(pfDir+"/sriov_offset", 0)) / stride
		if is(i) {
			return i
		}
	}
	for _, name := range fs.list(pfDir) {
		if number, ok := strings.CutPrefix(name, "virtfn"); ok {
			if i, err := strconv.Atoi(number); err == nil && is(i) {
				return i
			}
		}
	}
	return -1
}

// splitPCIAddress reads [domain:]bus:slot.function.
func splitPCIAddress(s string) (domain, routing uint64, ok bool) {
	rest, function, _ := strings.Cut(s, ".")
	parts := strings.SplitN(rest, ":", 3)
	switch len(parts) {
	case 1:
		return 0, 0, false
	case 2:
		parts = []string{"0", parts[0], parts[1]}
	}
	domain, err0 := strconv.ParseUint(parts[0], 16, 32)
	bus, err1 := strconv.ParseUint(parts[1], 16, 8)
	slot, err2 := strconv.ParseUint(parts[2], 16, 5)
	fn, err3 := strconv.ParseUint(function, 16, 3)
	return domain, bus<<8 | slot<<3 | fn, err0 == nil && err1 == nil && err2 == nil && err3 == nil
}

// parsePCIAddress returns an address as the kernel spells it.
func parsePCIAddress(s string) (string, bool) {
	domain, id, ok := splitPCIAddress(s)
	if !ok {
		return "", false
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, id>>8, id>>3&31, id&7), true
}

func isPCIAddress(s string) bool {
	_, _, ok := splitPCIAddress(s)
	return ok
}

func routingID(address string) int {
	_, id, _ := splitPCIAddress(address)
	return int(id)
}
