package netnsmove

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/linkid"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// loopbackIndex is the same in every namespace.
const loopbackIndex = 1

// move sends a link from the host to a pod, under the name and alias in as and with
// those of its altnames that are free there. It keeps its tag, and gets the given
// index if that is free. After an error it may be in either namespace.
func move(from *netns, link rtnl.Link, to *netns, as ipstate.Link, index int, tag string) (rtnl.Link, error) {
	if err := shedAltNames(from, link, to, as, tag); err != nil {
		return link, err
	}
	// If the target has the link's name, older kernels rename the link first, and
	// then tell the namespace that it leaves that a link of the new name went down.
	taken, err := to.conn.HasName(link.Name)
	if err == nil && taken {
		err = setDown(from, link)
	}
	if err != nil {
		return link, err
	}
	return send(from, link, to, as, index)
}

// moveHome is move in the other direction. The host sees no name but as.Name: a network
// manager that was told by name to leave the NIC alone would take another for a new link.
func moveHome(from *netns, link rtnl.Link, host *netns, as ipstate.Link, index int, tag string) (_ rtnl.Link, err error) {
	if err := shedAltNames(from, link, host, as, tag); err != nil {
		return link, err
	}
	name, onLoopback, err := travelName(from, link, host, as.Name)
	if err != nil {
		return link, fmt.Errorf("choose a name for the move: %w", err)
	}
	if onLoopback {
		defer func() { err = errors.Join(err, untagLoopback(host)) }()
	}
	if name != link.Name {
		// Before Linux 6.2 a link that is up cannot be renamed. The move would set it down anyway.
		if err := setDown(from, link); err != nil {
			return link, err
		}
		// A pod that sets the link up again, or takes the name, must not get to keep the link.
		err := from.conn.SetLink(link.Index, rtnl.Attrs{}.PutString(unix.IFLA_IFNAME, name))
		if err != nil && !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.EEXIST) {
			return link, fmt.Errorf("rename %s to %s: %w", link.Name, name, err)
		}
	}
	return send(from, link, host, as, index)
}

// travelName returns the name that a link must have in from, so that it appears on the host as own.
// That is own, or else any name that the host has: the kernel then renames the link before it
// arrives. If from has all of those too, the host's loopback is given a new one as an altname.
func travelName(from *netns, link rtnl.Link, host *netns, own string) (name string, onLoopback bool, _ error) {
	if link.Name == own {
		return own, false, nil
	}
	if taken, err := from.conn.HasName(own); err != nil || !taken {
		return own, false, err
	}
	if taken, err := host.conn.HasName(link.Name); err != nil || taken {
		return link.Name, false, err
	}
	others, err := host.conn.Links()
	if err != nil {
		return "", false, err
	}
	// The oldest link is the least likely to go away before the move.
	slices.SortFunc(others, func(a, b rtnl.Link) int { return a.Index - b.Index })
	for _, other := range others {
		if taken, err := from.conn.HasName(other.Name); err != nil || !taken {
			return other.Name, false, err
		}
	}
	name = linkid.NewShortTag()
	return name, true, host.conn.AddAltName(loopbackIndex, name)
}

// untagLoopback removes what travelName gave the host's loopback, also in a process
// that was killed. The caller holds the node's lock.
func untagLoopback(host *netns) error {
	loopback, err := host.conn.LinkByIndex(loopbackIndex)
	for _, name := range loopback.AltNames {
		if linkid.IsTag(name) {
			err = errors.Join(err, dropAltName(host, loopbackIndex, name))
		}
	}
	return err
}

// shedAltNames removes the altnames that are not in as, and those that would stop
// a move because the target has them in any form.
func shedAltNames(from *netns, link rtnl.Link, to *netns, as ipstate.Link, tag string) error {
	for _, name := range link.AltNames {
		if name == tag {
			continue
		}
		taken, err := to.conn.HasName(name)
		unwanted := name == as.Name || linkid.IsTag(name) || !slices.Contains(as.AltNames, name)
		if err == nil && (taken || unwanted) {
			err = dropAltName(from, link.Index, name)
		}
		if err != nil {
			return fmt.Errorf("remove altname %s: %w", name, err)
		}
	}
	return nil
}

// dropAltName removes an altname, unless an older kernel has left it registered in another
// namespace. Such a one does not stop a move, and works again once the link is back there.
func dropAltName(in *netns, index int, name string) error {
	if err := in.conn.DeleteAltName(index, name); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func setDown(in *netns, link rtnl.Link) error {
	if !link.Up() {
		return nil
	}
	if err := in.conn.SetFlags(link.Index, 0, unix.IFF_UP); err != nil {
		return fmt.Errorf("set %s down: %w", link.Name, err)
	}
	return nil
}

// send is the move itself.
func send(from *netns, link rtnl.Link, to *netns, as ipstate.Link, index int) (rtnl.Link, error) {
	if index == link.Index {
		index = 0
	}
	if index != 0 {
		if _, err := to.conn.LinkByIndex(index); !errors.Is(err, unix.ENODEV) {
			index = 0 // any will do
		}
	}
	if err := from.conn.Move(link.Index, to.handle, as.Name, as.Alias, index); err != nil {
		return link, fmt.Errorf("move %s as %s: %w", link.Name, as.Name, err)
	}
	return to.conn.LinkByName(as.Name)
}

// fetch brings a link to the host, under its own name if that can be had. nameLost says
// that it will have to do without: hardware has taken the name, as a new VF does, and
// will not go away. A virtual link is known by its name, and so has to wait for it.
func fetch(t *transaction, r *record, at *location, as ipstate.Link) (_ rtnl.Link, nameLost bool, _ error) {
	if err := untagLoopback(t.host); err != nil {
		return at.link, false, err
	}
	// The host knows a physical link by its hardware, so that one needs no tag on its way there.
	if at.netns == t.host || !r.Link.Physical {
		if err := r.Link.Mark(at.netns.conn, at.link); err != nil {
			return at.link, false, err
		}
	}
	ownIndex := 0
	if at.netns == t.host {
		ownIndex = at.link.Index
	}
	holder, err := freeName(t, as.Name, ownIndex)
	if err != nil {
		return at.link, false, err
	}
	nameLost = holder != nil && r.Link.Physical && (holder.BusDevice != "" || holder.Kind == "")
	if at.netns == t.host {
		return at.link, nameLost, nil
	}
	if holder != nil {
		as.Name = linkid.SpareName(linkid.NewTag())
	}
	link, err := moveHome(at.netns, at.link, t.host, as, r.Link.HostIndex, r.Link.Tag)
	if err == nil && r.Link.Tag != "" && !r.Link.Physical {
		link, err = bringTagHome(t.host, link, at, as, r.Link)
	}
	return link, nameLost, err
}

// bringTagHome mends a link that was tagged in the pod, as another program's loan is, if the kernel has
// left the tag registered there. It would stay on the link for good, so the link goes back to lose it.
func bringTagHome(host *netns, link rtnl.Link, at *location, as ipstate.Link, id linkid.Identity) (rtnl.Link, error) {
	if arrived, err := host.conn.HasName(id.Tag); err != nil || arrived {
		return link, err
	}
	link, err := send(host, link, at.netns, ipstate.Link{Name: linkid.SpareName(id.Tag)}, at.link.Index)
	if err == nil {
		link, err = moveHome(at.netns, link, host, as, id.HostIndex, "")
	}
	if err != nil {
		return link, err
	}
	return link, id.Mark(host.conn, link)
}

// freeName returns the link that keeps a name on the host from the one with the given
// index, or nil. If another lent NIC came home under the name, that one is renamed:
// two NICs with each other's names would wait for ever.
func freeName(t *transaction, name string, index int) (*rtnl.Link, error) {
	conn := t.host.conn
	holder, err := conn.LinkByName(name)
	if errors.Is(err, unix.ENODEV) || err == nil && holder.Index == index {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	records, err := peekAll(t.lender.store)
	misnamed := func(r *record) bool { return r.movesNIC() && r.Device.Name != name && r.Link.Is(holder) }
	switch {
	case !slices.ContainsFunc(records, misnamed):
		return &holder, err
	case holder.Name != name:
		return nil, conn.DeleteAltName(holder.Index, name)
	}
	return nil, conn.SetLink(holder.Index, rtnl.Attrs{}.PutString(unix.IFLA_IFNAME, linkid.SpareName(linkid.NewTag())))
}
