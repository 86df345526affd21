// Package nic finds, describes and watches network devices, and says which of
// them the node can spare.
//
// Links come from netlink and hardware from sysfs, so a NIC is still found
// while its link is in another namespace or it is bound to VFIO. Nothing here
// changes the system, and only entering another namespace needs privilege. All
// functions are safe for concurrent use.
package nic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
)

// Errors to test for with errors.Is.
var (
	ErrNotFound  = errors.New("no such device")
	ErrAmbiguous = errors.New("ambiguous device")
	ErrInvalid   = errors.New("invalid")
)

// Options says where to look. The zero value describes the caller's own machine.
type Options struct {
	// Netns is the path of a network namespace; empty means the calling thread's.
	Netns string
	// SysfsRoot is where sysfs is mounted; empty means /sys. It may also be a
	// tree of ordinary files, whose net/NAME directories then stand for the
	// links with those names.
	SysfsRoot string
	// ProtectedAddresses protects the NICs that have or carry these addresses.
	ProtectedAddresses []netip.Addr
}

// List describes every link in the namespace, and the network hardware that has
// no link in it, sorted by ID. A device that cannot be read is listed as Unavailable.
func List(ctx context.Context, opts Options) ([]Device, error) {
	ns, err := openNetns(opts)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	devices, _, err := list(ctx, ns, opts)
	return devices, err
}

// list also returns the policy routing that it had to read.
func list(ctx context.Context, ns *namespace.Handle, opts Options) ([]Device, policy, error) {
	h, err := survey(ctx, ns, opts)
	if err != nil {
		return nil, policy{}, err
	}
	defer h.close()
	devices, err := h.devices(ctx)
	return devices, h.policy, err
}

func (h *host) devices(ctx context.Context) ([]Device, error) {
	if err := h.loadAddresses(0); err != nil {
		return nil, err
	}
	devices := make([]Device, 0, len(h.links))
	for i := range h.links {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		devices = append(devices, h.identify(&h.links[i]))
	}
	for _, bus := range []string{busPCI, busAux} {
		for _, name := range h.fs.list("/sys/bus/" + bus + "/devices") {
			if d, ok := h.linkless(function{bus, name}); ok {
				devices = append(devices, d)
			}
		}
	}
	for i := range devices {
		if err := h.complete(ctx, &devices[i]); err != nil {
			return nil, err
		}
	}
	if err := *h.fs.shortage; err != nil {
		return nil, err
	}
	slices.SortFunc(devices, func(a, b Device) int { return cmp.Or(cmp.Compare(a.ID, b.ID), a.Index-b.Index) })
	return devices, nil
}

// Find describes the one device that s selects, as List would, whether or not it
// can be lent. Hardware with no link in the namespace is found by anything but
// its interface name and MAC. Of several links with one MAC, it finds the one that
// is not enslaved. The error matches ErrInvalid, ErrNotFound or
// ErrAmbiguous where one of them is the cause.
func Find(ctx context.Context, s Selector, opts Options) (Device, error) {
	s, err := s.normalize()
	if err != nil {
		return Device{}, err
	}
	ns, err := openNetns(opts)
	if err != nil {
		return Device{}, err
	}
	defer ns.Close()
	h, err := survey(ctx, ns, opts)
	if err != nil {
		return Device{}, err
	}
	defer h.close()

	found := h.search(s)
	if len(found) == 0 && s.SysfsPath != "" {
		// Only sysfs knows where a path such as /sys/class/infiniband/mlx5_0/device leads.
		resolved := s
		resolved.SysfsPath, _ = h.fs.canonical(s.SysfsPath)
		found = h.search(resolved)
	}
	if len(found) == 0 {
		return Device{}, cmp.Or(*h.fs.shortage, fmt.Errorf("%w: %v", ErrNotFound, s))
	}
	// An accelerated cloud NIC shares its MAC with the VF that is enslaved to it.
	if free := slices.DeleteFunc(slices.Clone(found), h.isEnslaved); s.MAC != "" && len(free) == 1 {
		found = free
	}
	var candidates []string
	for _, d := range found {
		candidates = append(candidates, d.label())
	}
	// The answer must not depend on which of a function's ports happen to be lent.
	if d := found[0]; len(found) == 1 && d.Port != "" && s.matches(Device{PCI: d.PCI, Aux: d.Aux, SysfsPath: d.SysfsPath}) && !d.Representor {
		candidates = append(candidates, "a port in another namespace")
	}
	if len(candidates) > 1 {
		return Device{}, fmt.Errorf("%w: %v matches %s", ErrAmbiguous, s, strings.Join(candidates, ", "))
	}
	if err := h.complete(ctx, &found[0]); err != nil || *h.fs.shortage != nil {
		return Device{}, cmp.Or(err, *h.fs.shortage)
	}
	return found[0], nil
}

func (h *host) isEnslaved(d Device) bool {
	link := h.byIndex[d.Index]
	return link != nil && h.masterOf(link) != nil
}

// search identifies only the devices that a normalised selector could match.
func (h *host) search(s Selector) []Device {
	busName, port, _ := strings.Cut(s.ID, "/")
	var dir, linkName string
	if s.SysfsPath != "" {
		dir, linkName = splitSysfsPath(s.SysfsPath)
		dir = path.Base(dir)
	}
	busName = cmp.Or(busName, s.Aux, dir, s.PCI, s.Name)
	linkName = cmp.Or(s.Name, linkName, s.ID)
	plausible := func(l *rtnl.Link) bool {
		if s.MAC != "" {
			return l.MAC.String() == s.MAC || l.PermMAC.String() == s.MAC
		}
		return l.Name == linkName || slices.Contains(l.AltNames, linkName) || h.functionOf[l.Index].name == busName
	}

	var found []Device
	for i := range h.links {
		if l := &h.links[i]; plausible(l) {
			found = append(found, h.identify(l))
		}
	}
	if busName != "" {
		for _, bus := range h.busesFor(s, busName) {
			f := function{bus, busName}
			if port == "" {
				if d, ok := h.linkless(f); ok {
					found = append(found, d)
				}
			} else if !slices.ContainsFunc(found, s.matches) {
				found = append(found, h.absentPort(f, port)...)
			}
		}
	}
	return slices.DeleteFunc(found, func(d Device) bool { return !s.matches(d) })
}

// busesFor returns the buses on which to look for hardware that has no link here.
func (h *host) busesFor(s Selector, name string) []string {
	switch {
	case isPCIAddress(name):
		return []string{busPCI}
	case s.Aux != "", s.Name != "":
		return []string{busAux}
	}
	return []string{busAux, "usb", "vmbus", "platform"}
}

func openNetns(opts Options) (*namespace.Handle, error) {
	ns, err := namespace.Open(opts.Netns)
	if err != nil && opts.Netns != "" && !namespace.IsShortage(err) {
		return nil, fmt.Errorf("%w Netns %q: %w", ErrInvalid, opts.Netns, err)
	}
	return ns, err
}
