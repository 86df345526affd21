package sysfsfixture

import (
	"fmt"
	"path"
	"strconv"
	"strings"
)

// Model is a kind of PCI function. IDs are hexadecimal without "0x". With no
// Driver it is unbound.
type Model struct{ Vendor, Device, Class, Driver string }

// Some models.
var (
	E1000e    = Model{"8086", "10d3", "020000", "e1000e"}
	IGB       = Model{"8086", "10c9", "020000", "igb"}
	IGBVF     = Model{"8086", "10ca", "020000", "igbvf"}
	VirtioNet = Model{"1af4", "1041", "020000", "virtio-pci"}
	Vmxnet3   = Model{"15ad", "07b0", "020000", "vmxnet3"}
	Pollara   = Model{"1dd8", "1002", "020000", "ionic"}
	PollaraVF = Model{"1dd8", "1003", "020000", "ionic"}
	ConnectX3 = Model{"15b3", "1003", "020000", "mlx4_core"}
	ConnectX6 = Model{"15b3", "101d", "020000", "mlx5_core"}
	MI300X    = Model{"1002", "74a1", "120000", "amdgpu"}
	H100      = Model{"10de", "2330", "030200", "nvidia"}
)

// Node is a device in a Tree. Methods that add a device return the new one; the
// others return their receiver.
type Node struct {
	Dir string // relative to the tree's root

	fs        *Tree
	bus       string
	numa      int
	group     int
	ports     int
	vfs       int
	linkOwner string // where net/ goes
}

// RootComplex adds one for a domain and bus, such as "0000:40". numa may be -1.
func (fs *Tree) RootComplex(bus string, numa int) *Node {
	n := &Node{Dir: "devices/pci" + bus, fs: fs, numa: numa}
	fs.Mkdir(n.Dir)
	return n
}

// Platform adds a device on a bus other than PCI, such as "usb" or "vmbus".
func (fs *Tree) Platform(bus, name, driver string) *Node {
	return (&Node{Dir: "devices/platform", fs: fs}).child(bus, name).Bind(driver)
}

func (n *Node) child(bus, name string) *Node {
	c := &Node{Dir: n.Dir + "/" + name, fs: n.fs, bus: bus, numa: n.numa}
	c.linkOwner = c.Dir
	n.fs.Symlink("bus/"+bus+"/devices/"+name, c.Dir)
	n.fs.Symlink(c.Dir+"/subsystem", "bus/"+bus)
	return c
}

// Set writes an attribute, such as "acpi_index".
func (n *Node) Set(name, value string) *Node {
	n.fs.Write(n.Dir+"/"+name, value)
	return n
}

// Function adds a PCI function, in an IOMMU group of its own. Groups count from 0.
func (n *Node) Function(address string, m Model) *Node {
	f := n.child("pci", address)
	f.group = n.fs.groups
	n.fs.groups++
	n.fs.Symlink(f.Dir+"/iommu_group", "kernel/iommu_groups/"+strconv.Itoa(f.group))
	f.Set("vendor", "0x"+m.Vendor).Set("device", "0x"+m.Device).Set("class", "0x"+m.Class)
	f.Set("subsystem_vendor", "0x1af4").Set("subsystem_device", "0x1100").Set("numa_node", strconv.Itoa(n.numa))
	return f.Bind(m.Driver)
}

// Bridge adds a root port or a switch port. A switch is an upstream port with
// downstream ports below it.
func (n *Node) Bridge(address string) *Node {
	return n.Function(address, Model{"1b36", "000c", "060400", "pcieport"})
}

// GPU adds an MI300X.
func (n *Node) GPU(address string) *Node { return n.Function(address, MI300X) }

// NIC adds a network function. Until Link is called, its link is in another namespace.
func (n *Node) NIC(address string, m Model) *Node {
	f := n.Function(address, m)
	if m.Driver == VirtioNet.Driver {
		f.linkOwner = f.child("virtio", "virtio"+strconv.Itoa(f.group)).Bind("virtio_net").Dir
	}
	if m.Driver != "" {
		n.fs.Mkdir(f.linkOwner + "/net")
	}
	return f
}

// Link adds a link, on the next port.
func (n *Node) Link(name string) *Node {
	dir := n.linkOwner + "/net/" + name
	n.fs.Write(dir+"/dev_port", strconv.Itoa(n.ports))
	n.fs.Write(dir+"/dev_id", "0x0")
	n.fs.Symlink(dir+"/device", n.linkOwner)
	n.fs.Symlink("class/net/"+name, dir)
	n.ports++
	return n
}

// VF adds the next virtual function of a PF.
func (n *Node) VF(address string, m Model) *Node {
	vf := (&Node{Dir: path.Dir(n.Dir), fs: n.fs, numa: n.numa}).NIC(address, m)
	n.fs.Symlink(vf.Dir+"/physfn", n.Dir)
	n.fs.Symlink(n.Dir+"/virtfn"+strconv.Itoa(n.vfs), vf.Dir)
	n.vfs++
	n.Set("sriov_numvfs", strconv.Itoa(n.vfs)).Set("sriov_totalvfs", strconv.Itoa(max(n.vfs, 7)))
	return vf
}

// Subfunction adds an auxiliary device such as "mlx5_core.sf.2".
func (n *Node) Subfunction(name string, number int) *Node {
	sf := n.child("auxiliary", name).Set("sfnum", strconv.Itoa(number)).Bind(strings.TrimSuffix(name, path.Ext(name)))
	n.fs.Mkdir(sf.Dir + "/net")
	return sf
}

// RDMA adds an RDMA device with uverbsN, umadN and issmN for N = number.
func (n *Node) RDMA(name string, number int) *Node {
	dir := n.Dir + "/infiniband/" + name
	n.fs.Write(dir+"/ports/1/link_layer", "Ethernet")
	n.fs.Symlink(dir+"/device", n.Dir)
	n.fs.Symlink("class/infiniband/"+name, dir)
	for prefix, minor := range map[string]int{"infiniband_verbs/uverbs": 192, "infiniband_mad/umad": 0, "infiniband_mad/issm": 64} {
		entry := prefix + strconv.Itoa(number)
		n.Set(entry+"/dev", fmt.Sprintf("231:%d", minor+number)).Set(entry+"/ibdev", name)
		n.fs.Symlink("class/"+entry, n.Dir+"/"+entry)
	}
	n.fs.Write("class/misc/rdma_cm/dev", "10:121")
	return n
}

// Bind replaces the driver, and removes what the old one made. With "" it unbinds.
func (n *Node) Bind(driver string) *Node {
	for _, made := range []string{"driver", "net", "infiniband", "infiniband_verbs", "infiniband_mad", "vfio-dev", "uio"} {
		n.fs.Remove(n.Dir + "/" + made)
	}
	if n.linkOwner != n.Dir {
		n.fs.Remove("bus/virtio/devices/" + path.Base(n.linkOwner))
		n.fs.Remove(n.linkOwner)
	}
	n.linkOwner, n.ports = n.Dir, 0
	switch driver {
	case "":
		return n
	case "vfio-pci":
		n.fs.Mkdir(n.Dir + "/vfio-dev/vfio0")
		n.fs.Write("class/misc/vfio/dev", "10:196")
		n.fs.Write(fmt.Sprintf("class/vfio/%d/dev", n.group), fmt.Sprintf("241:%d", n.group))
	case "uio_pci_generic", "igb_uio":
		n.Set(fmt.Sprintf("uio/uio%d/dev", n.group), fmt.Sprintf("242:%d", n.group))
	}
	n.fs.Symlink(n.Dir+"/driver", "bus/"+n.bus+"/drivers/"+driver)
	return n
}
