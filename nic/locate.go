package nic

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

const (
	busPCI    = "pci"
	busAux    = "auxiliary"
	busVirtio = "virtio"
)

// function is a piece of hardware that has links: a device on a bus.
type function struct{ bus, name string }

func (f function) path() string { return "/sys/bus/" + f.bus + "/devices/" + f.name }

// locateLinks finds the hardware behind each link.
func (h *host) locateLinks() {
	h.functionOf, h.linksOf = map[int]function{}, map[function][]*rtnl.Link{}
	var claimed map[string]claim
	if h.fs.copied() {
		claimed = h.fs.claims()
	}
	for i := range h.links {
		l := &h.links[i]
		f := h.locate(l)
		if c, ok := claimed[l.Name]; ok && f.name == "" && h.fs.number(c.dir+"/ifindex", l.Index) == l.Index {
			f = c.function
		}
		if f.name == "" {
			continue
		}
		h.linksOf[f] = append(h.linksOf[f], l)
		// An IPoIB partition names its parent's hardware as its own.
		if l.Kind != "ipoib" || parentOf(l) == 0 && !l.ParentElsewhere {
			h.functionOf[l.Index] = f
		}
	}
}

// locate returns the zero function for a link without hardware.
func (h *host) locate(l *rtnl.Link) function {
	if l.BusDevice != "" {
		f := function{rtnl.String(l.Attrs.Get(unix.IFLA_PARENT_DEV_BUS_NAME)), l.BusDevice}
		if f.bus == busVirtio {
			if dir, ok := h.fs.resolve(f.path()); ok {
				return h.fs.functionAt(dir)
			}
		} else if f.bus != "" {
			return f
		}
	} else if l.Kind != "" && l.Kind != "ipoib" || l.Type == unix.ARPHRD_LOOPBACK {
		return function{}
	}
	// Before Linux 5.14 netlink does not name the hardware.
	if entry := "/sys/class/net/" + l.Name; h.fs.shows(entry, l) {
		if dir, ok := h.fs.canonical(entry + "/device"); ok {
			return h.fs.functionAt(dir)
		}
	}
	if info := h.driverInfo(l.Name); info != nil {
		if address, ok := parsePCIAddress(unix.ByteSliceToString(info.Bus_info[:])); ok {
			return function{busPCI, address}
		}
	}
	return function{}
}

// shows reports whether a link's directory is that of l. It need not be, as
// sysfs shows the namespace that it was mounted in.
func (fs sysfs) shows(dir string, l *rtnl.Link) bool {
	address := fs.text(dir + "/address")
	return fs.number(dir+"/ifindex", 0) == l.Index && (address == "" || address == l.MAC.String())
}

// functionAt names the device at dir, or the transport of a virtio device,
// whose own number depends on the order of probing.
func (fs sysfs) functionAt(dir string) function {
	if isVirtio(path.Base(dir)) {
		dir = path.Dir(dir)
	}
	// Some links hang off a class device, which is on no bus.
	for ; strings.HasPrefix(dir, "/sys/devices/"); dir = path.Dir(dir) {
		if f := (function{fs.target(dir + "/subsystem"), path.Base(dir)}); fs.exists(f.path()) {
			return f
		}
	}
	return function{}
}

// claim is a link's directory below a function.
type claim struct {
	function function
	dir      string
}

// claims maps link names to the functions that list them. On real sysfs that
// would be slow, and wrong for any namespace but the mount's.
func (fs sysfs) claims() map[string]claim {
	claimed := map[string]claim{}
	for _, bus := range fs.list("/sys/bus") {
		var st unix.Statfs_t
		devices := "/sys/bus/" + bus + "/devices"
		if bus == busVirtio || unix.Statfs(fs.file(devices), &st) != nil || st.Type == unix.SYSFS_MAGIC {
			continue
		}
		for _, name := range fs.list(devices) {
			dir := fs.netParent(devices+"/"+name) + "/net"
			for _, link := range fs.list(dir) {
				claimed[link] = claim{function{bus, name}, dir + "/" + link}
			}
		}
	}
	return claimed
}

// netParent returns the directory that has, or would have, a function's net directory.
func (fs sysfs) netParent(dir string) string {
	if !fs.exists(dir + "/net") {
		for _, name := range fs.list(dir) {
			if isVirtio(name) {
				return dir + "/" + name
			}
		}
	}
	return dir
}
