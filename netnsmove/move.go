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

// move sends a link to another namespace, under the name and alias in as and with
// those of its altnames that are free there. It keeps its tag, and gets the given
// index if that is free. After an error it may be in either namespace.
func move(from *netns, link rtnl.Link, to *netns, as ipstate.Link, index int, tag string) (rtnl.Link, error) {
	for _, name := range link.AltNames {
		if name == tag {
			continue
		}
		// An altname that the target has in any form stops a move.
		taken, err := to.conn.HasName(name)
		unwanted := name == as.Name || linkid.IsTag(name) || !slices.Contains(as.AltNames, name)
		if err == nil && (taken || unwanted) {
			err = from.conn.DeleteAltName(link.Index, name)
		}
		if err != nil {
			return link, fmt.Errorf("remove altname %s: %w", name, err)
		}
	}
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
	if err := r.Link.Mark(at.netns.conn, at.link); err != nil {
		return at.link, false, err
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
	link, err := move(at.netns, at.link, t.host, as, r.Link.HostIndex, r.Link.Tag)
	return link, nameLost, err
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
