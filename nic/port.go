package nic

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/nsmount"
	"github.com/niclend/niclend/internal/rtnl"
)

// isRepresentor knows devlink's names for them: pf0, pf0vf1, pf0sf2, c1pf0vf1.
func isRepresentor(l *rtnl.Link) bool {
	name := l.PortName
	if rest, ok := strings.CutPrefix(name, "c"); ok {
		name = strings.TrimLeft(rest, "0123456789")
	}
	return strings.HasPrefix(name, "pf")
}

// ports returns f's own links in this namespace, without representors and partitions.
func (h *host) ports(f function) []*rtnl.Link {
	return slices.DeleteFunc(slices.Clone(h.linksOf[f]), func(l *rtnl.Link) bool {
		return isRepresentor(l) || h.functionOf[l.Index] != f
	})
}

// portCount counts the ports of f, which d describes, in all namespaces.
func (h *host) portCount(f function, d Device) int {
	here := h.ports(f)
	if len(here) > 0 && here[0].Type == unix.ARPHRD_INFINIBAND && d.RDMA != nil {
		// Its links elsewhere may well be partitions.
		return max(len(here), len(h.fs.list(d.SysfsPath+"/infiniband/"+d.RDMA.Name+"/ports")))
	}
	others := len(h.linksOf[f]) - len(here)
	return max(len(here), h.fs.subdirectories(d.SysfsPath+"/net")-others)
}

// port returns Device.Port for a link of f, which d describes.
func (h *host) port(f function, d Device, l *rtnl.Link) string {
	if isRepresentor(l) {
		return l.PortName
	}
	if h.portCount(f, d) < 2 {
		return ""
	}
	name := h.portName(d, l)
	if name == "" || slices.ContainsFunc(h.ports(f), func(o *rtnl.Link) bool { return o != l && h.portName(d, o) == name }) {
		// The driver does not number its ports.
		return cmp.Or(strings.ReplaceAll(l.PermMAC.String(), ":", ""), l.Name)
	}
	return name
}

func (h *host) portName(d Device, l *rtnl.Link) string {
	if l.PortName != "" {
		return l.PortName
	}
	fs, dir := h.fs, d.SysfsPath+"/net/"+l.Name
	if !fs.copied() && !fs.shows(dir, l) {
		mount, err := nsmount.Sysfs(h.ns)
		if fs.failed(err) {
			return ""
		}
		defer mount.Close()
		fs.root = mount.Path()
	}
	// Drivers older than dev_port put the number in dev_id.
	number := cmp.Or(fs.number(dir+"/dev_port", -1), fs.number(dir+"/dev_id", 0))
	if number < 0 {
		return ""
	}
	return "p" + strconv.Itoa(number)
}

// absentPort describes the named port of f if one of f's ports is in another
// namespace. Which one that is cannot be seen from here.
func (h *host) absentPort(f function, port string) []Device {
	d := h.hardware(f)
	if count := h.portCount(f, d); count < 2 || count == len(h.ports(f)) {
		return nil
	}
	d.ID, d.Port, d.Unavailable = f.name+"/"+port, port, linkAway
	return []Device{d}
}
