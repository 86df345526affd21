package netnsmove

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// Validate returns a *FieldError for each bad value, joined.
func (c Child) Validate() error {
	var check checker
	check.child(c)
	return check.err()
}

// child returns the Child with its defaults filled in.
func (c *checker) child(child Child) Child {
	if strings.TrimSpace(child.Kind) == "" {
		c.fail("child.kind", "", "is required: macvlan, ipvlan or vlan")
	}
	switch child.Kind = c.choice("child.kind", child.Kind, "macvlan", "ipvlan", "vlan"); child.Kind {
	case "macvlan":
		child.Mode = c.choice("child.mode", child.Mode, "bridge", "private", "vepa")
	case "ipvlan":
		child.Mode = c.choice("child.mode", child.Mode, "l2", "l3", "l3s")
	default:
		if child.Mode != "" {
			c.fail("child.mode", child.Mode, "a vlan has no mode")
		}
		if child.VLAN < 1 || child.VLAN > 4094 {
			c.fail("child.vlan", strconv.Itoa(child.VLAN), "must be from 1 to 4094")
		}
		return child
	}
	if child.VLAN != 0 {
		c.fail("child.vlan", strconv.Itoa(child.VLAN), "only a vlan has one")
	}
	return child
}

func (c Child) attrs() rtnl.Attrs {
	switch c.Kind {
	case "macvlan": // the modes are bits
		return rtnl.Attrs{}.PutU32(nl.IFLA_MACVLAN_MODE, 1<<slices.Index([]string{"private", "vepa", "bridge"}, c.Mode))
	case "ipvlan":
		return rtnl.Attrs{}.PutU16(nl.IFLA_IPVLAN_MODE, uint16(slices.Index([]string{"l2", "l3", "l3s"}, c.Mode)))
	}
	return rtnl.Attrs{}.PutU16(nl.IFLA_VLAN_ID, uint16(c.VLAN))
}

// createChild makes the child right where it is wanted. A link cannot be created
// with an altname, so it starts with a name that the record knows.
func (j *job) createChild(r *record, at *place) (rtnl.Link, error) {
	name := spareName(r.Link.Tag)
	request := rtnl.LinkHeader(0, 0, 0).PutString(unix.IFLA_IFNAME, name).
		PutU32(unix.IFLA_LINK, uint32(j.device.Index)).PutU32(unix.IFLA_NET_NS_FD, uint32(at.handle.Fd())).
		PutNested(unix.IFLA_LINKINFO, rtnl.Attrs{}.PutString(unix.IFLA_INFO_KIND, r.Child.Kind).PutNested(unix.IFLA_INFO_DATA, r.Child.attrs()))
	if err := j.home.nl.Do(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL, request); err != nil {
		return rtnl.Link{}, fmt.Errorf("create a %s: %w", r.Child.Kind, err)
	}
	link, err := at.nl.LinkByName(name)
	if err == nil {
		err = r.Link.mark(at, link)
	}
	return link, err
}

// deleteChildren removes what a pod built on a NIC, which would go on using it
// from the pod after the return.
func deleteChildren(p *place, parent rtnl.Link) error {
	links, err := p.nl.Links()
	for _, link := range links {
		// A veth names its peer as its parent.
		if link.Parent == parent.Index && link.Index != parent.Index && !link.ParentElsewhere && link.Kind != "veth" && link.Kind != "" {
			if err := p.nl.DeleteLink(link.Index); err != nil {
				return fmt.Errorf("delete the pod's %s: %w", link.Name, err)
			}
		}
	}
	return err
}
