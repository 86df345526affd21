package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/linkid"
	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// childLink is a macvlan, ipvlan or VLAN that is made for one loan. The NIC stays on the host.
type childLink struct{}

// check also chooses the child's tag, which a reservation records too.
func (childLink) check(l *lending) error {
	c := l.claim
	if c.device.Index == 0 {
		return fmt.Errorf("%w: %s", ErrUnavailable, cmp.Or(c.device.Unavailable, c.device.ID+" has no link to share"))
	}
	l.record.Link = linkid.Identity{Tag: linkid.NewTag(), Kind: c.settings.child.Kind}
	if c.previous != nil && c.previous.hasLink() {
		l.record.Link = c.previous.Link
	}
	parent, err := l.tx.host.conn.LinkByIndex(c.device.Index)
	if err != nil {
		return err
	}
	return checkLink(parent, parent.MTU, c.settings)
}

func (childLink) reserve(l *lending) error {
	_, err := createChild(l.tx.host, l.record, l.tx.host)
	return err
}

// plan carries nothing in, unless the Config asks for the NIC's routes alone. Its addresses stay in use on the host.
func (childLink) plan(l *lending) error {
	c := l.claim
	if config := c.settings.pod; config.CarryAddresses || !config.CarryRoutes {
		return l.planPod(&ipstate.State{Link: ipstate.Link{MTU: uint32(c.device.MTU)}})
	}
	parent, err := l.tx.host.state.Capture(c.device.Name)
	if err != nil {
		return err
	}
	link := parent.Link
	parent.Link, parent.Sysctls = ipstate.Link{Name: link.Name, AltNames: link.AltNames, MTU: link.MTU, VRFTable: link.VRFTable}, nil
	return l.planPod(parent)
}

func (childLink) attach(_ context.Context, l *lending) error {
	host, pod, r, want := l.tx.host, l.claim.pod, l.record, &l.podPlan.State
	link, err := r.Link.Find(host.conn, 0)
	if err == nil { // a reservation has made it
		link, err = move(host, link, pod, want.Link, 0, r.Link.Tag)
	} else if errors.Is(err, unix.ENODEV) {
		link, err = createChild(host, r, pod)
	}
	if err != nil {
		return err
	}
	// Only now can its own settings and features be read.
	fresh, err := pod.state.Capture(link.Name)
	if err != nil {
		return err
	}
	config := l.podConfig()
	config.VRF = podnet.VRF{Name: want.Link.Master, Table: want.Link.VRFTable}
	want.Link = podnet.Link(fresh.Link, config)
	want.Ethtool, err = resolveEthtool(pod, link.Index, want.Ethtool)
	if err != nil {
		return err
	}
	return l.setUpPod(link.Index, link.Name)
}

func (childLink) detach(_ context.Context, _ *returning, at *location) error {
	if at.presence != present {
		return nil
	}
	if err := at.netns.conn.DeleteLink(at.link.Index); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete %s: %w", at.link.Name, err)
	}
	return nil
}

// createChild makes the child right where it is wanted. A link cannot be created
// with an altname, so it starts with a name that the record knows.
func createChild(host *netns, r *record, in *netns) (rtnl.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex, attrs.Namespace = linkid.SpareName(r.Link.Tag), r.Device.Index, netlink.NsFd(in.handle.Fd())
	if err := host.handle.Do(func() error { return netlink.LinkAdd(r.Child.link(attrs)) }); err != nil {
		return rtnl.Link{}, fmt.Errorf("create a %s: %w", r.Child.Kind, explainChild(err))
	}
	link, err := in.conn.LinkByName(attrs.Name)
	if err != nil {
		return link, err
	}
	return link, r.Link.Mark(in.conn, link)
}

// explainChild stands in for the kernel's own explanation, which the library drops.
func explainChild(err error) error {
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("%w: the kernel or the NIC lacks this kind of link", err)
	case errors.Is(err, unix.EEXIST):
		return fmt.Errorf("%w: the NIC already has a link with this VLAN ID", err)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%w: the NIC is a port of a bridge or bond, or has children of another kind", err)
	}
	return err
}

func (c Child) link(attrs netlink.LinkAttrs) netlink.Link {
	switch c.Kind {
	case "macvlan":
		modes := map[string]netlink.MacvlanMode{
			"bridge": netlink.MACVLAN_MODE_BRIDGE, "private": netlink.MACVLAN_MODE_PRIVATE, "vepa": netlink.MACVLAN_MODE_VEPA,
		}
		return &netlink.Macvlan{LinkAttrs: attrs, Mode: modes[c.Mode]}
	case "ipvlan":
		modes := map[string]netlink.IPVlanMode{"l2": netlink.IPVLAN_MODE_L2, "l3": netlink.IPVLAN_MODE_L3, "l3s": netlink.IPVLAN_MODE_L3S}
		return &netlink.IPVlan{LinkAttrs: attrs, Mode: modes[c.Mode]}
	}
	return &netlink.Vlan{LinkAttrs: attrs, VlanId: c.VLAN}
}
