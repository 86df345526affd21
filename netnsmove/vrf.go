package netnsmove

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/internal/rtnl"
)

func (c *checker) vrf(vrf VRF, config podnet.Config) podnet.VRF {
	v := podnet.VRF{Name: c.linkName("vrf.name", vrf.Name), Table: c.u32("vrf.table", vrf.Table)}
	switch {
	case strings.TrimSpace(vrf.Name) == "":
		c.fail("vrf.name", "", "is required")
	case v.Name == config.Link.Name:
		c.fail("vrf.name", v.Name, "is the interface's own name")
	}
	if v.Table >= unix.RT_TABLE_DEFAULT && v.Table <= unix.RT_TABLE_LOCAL {
		c.fail("vrf.table", strconv.Itoa(vrf.Table), "tables 253 to 255 are the kernel's")
	}
	if config.SourceRouting == podnet.Always {
		c.fail("sourceRouting", string(podnet.Always), "a NIC in a VRF uses the VRF's table")
	}
	return v
}

// planVRF returns the VRF that the NIC is to join, with its table. It notes in the
// record whether that VRF is to go with its last NIC.
func planVRF(l *lending, want podnet.VRF, pod *podnet.Pod) (podnet.VRF, error) {
	if want.Name == "" {
		return want, nil
	}
	links, err := l.claim.pod.conn.Links()
	if err != nil {
		return want, err
	}
	r := l.record
	for _, link := range links {
		table, isNamed := link.VRFTable(), link.Name == want.Name || slices.Contains(link.AltNames, want.Name)
		switch {
		case isNamed && table == 0:
			return want, fmt.Errorf("%w: the pod already has an interface %s, which is no VRF", ErrNameTaken, want.Name)
		case isNamed && want.Table != 0 && want.Table != table:
			return want, tableError(want, fmt.Sprintf("the pod's VRF %s has table %d", link.Name, table))
		case isNamed:
			if slices.ContainsFunc(l.tx.records, func(o *record) bool { return o.NetnsID == r.NetnsID && o.PodVRF == link.Name }) {
				r.PodVRF = link.Name
			}
			return podnet.VRF{Name: link.Name, Table: table}, nil
		case table != 0 && table == want.Table:
			return want, tableError(want, "it belongs to the pod's VRF "+link.Name)
		}
		pod.MarkTable(table)
	}
	if want.Table == 0 {
		want.Table = pod.TakeTable()
	}
	r.PodVRF = want.Name
	return want, nil
}

func tableError(vrf podnet.VRF, reason string) error {
	return &FieldError{Field: "vrf.table", Value: fmt.Sprint(vrf.Table), Reason: reason}
}

// createVRF makes a VRF in the pod, unless that has it.
func createVRF(pod *netns, name string, table uint32) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Flags = name, net.FlagUp
	switch err := pod.handle.Do(func() error { return netlink.LinkAdd(&netlink.Vrf{LinkAttrs: attrs, Table: table}) }); {
	case err == nil, errors.Is(err, unix.EEXIST):
		return nil
	case errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("create VRF %s: the kernel lacks the module vrf: %w", name, err)
	default:
		return fmt.Errorf("create VRF %s: %w", name, err)
	}
}

// deleteVRF deletes a pod's VRF if no link is left in it. The caller holds the node's
// lock, so no loan is about to join it.
func deleteVRF(pod *netns, name string) error {
	links, err := pod.conn.Links()
	i := slices.IndexFunc(links, func(l rtnl.Link) bool { return l.Name == name && l.VRFTable() != 0 })
	if i < 0 || slices.ContainsFunc(links, func(l rtnl.Link) bool { return l.Master == links[i].Index }) {
		return err
	}
	if err := pod.conn.DeleteLink(links[i].Index); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete VRF %s: %w", name, err)
	}
	return nil
}
