package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/linkid"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// movedLink is a NIC whose own link goes into the pod.
type movedLink struct{}

func (movedLink) check(l *lending) error {
	c, host := l.claim, l.tx.host
	if err := checkSpare(c.device, c.request.AllowProtected); err != nil {
		return err
	}
	if !utf8.ValidString(c.device.Name) { // a record could not hold it
		return fmt.Errorf("%w: its name %q is not UTF-8; rename it", ErrUnavailable, c.device.Name)
	}
	link, err := host.conn.LinkByIndex(c.device.Index)
	if err != nil {
		return err
	}
	c.settings.pod.Ethtool, err = resolveEthtool(host, link.Index, c.settings.pod.Ethtool)
	return errors.Join(checkLink(link, link.MaxMTU, c.settings), err)
}

func (movedLink) reserve(*lending) error { return nil }

func (movedLink) plan(l *lending) error {
	host, r := l.tx.host, l.record
	link, err := host.conn.LinkByIndex(r.Device.Index)
	if err != nil {
		return err
	}
	state, err := host.state.Capture(link.Name)
	if err != nil {
		return err
	}
	state.Detached, state.DaemonProtocols = true, l.tx.lender.daemons
	r.state, r.Link = state, identify(link, r.Device)
	planOwners(l)
	if err := l.planPod(state); err != nil {
		return err
	}
	l.podPlan.State.Link.Alias = link.Name // where host-device looks, should it have to return the NIC
	if l.children == nil {
		if l.children, err = listHostChildren(host); err != nil {
			return err
		}
	}
	r.OthersChildren = append([]linkid.Child{}, l.children[link.Index]...)
	if r.rdmaMakesLink() && len(r.OthersChildren) > 0 {
		return fmt.Errorf("%w: the move of its RDMA device would destroy its partitions in other namespaces", ErrUnavailable)
	}

	for _, item := range state.Uncaptured {
		r.Warnings = append(r.Warnings, "will not be restored: "+item)
	}
	if r.Device.Protected != "" {
		r.Warnings = append(r.Warnings, "lent although protected, and what rests on it is not restored: "+r.Device.Protected)
	}
	if n := len(r.OthersChildren); n > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("links in other namespaces rest on it (%d), and go on using it during the loan", n))
	}
	return inheritRoutes(l.tx.lender.store, r, l.tx.records)
}

func identify(link rtnl.Link, d nic.Device) linkid.Identity {
	return linkid.Of(link, d.Kind != nic.KindVirtual, d.Port != "")
}

// inheritRoutes completes a captured state from the loans that it shares routes with.
func inheritRoutes(store *ipstate.Store, r *record, others []*record) error {
	for _, other := range others {
		if !other.SharesRoutes || other.ID == r.ID {
			continue
		}
		away, err := readRecord(store, other.ID)
		if err != nil {
			return err
		}
		if away != nil {
			r.state.Inherit(away.state)
		}
	}
	r.SharesRoutes = sharesRoutes(r.state)
	return nil
}

func sharesRoutes(state *ipstate.State) bool {
	return len(state.Nexthops) > 0 || slices.ContainsFunc(state.Routes, func(r ipstate.Route) bool {
		if len(r.Order) > 0 || len(r.Paths) != 1 || r.Paths[0].Link != state.Link.Name {
			return true
		}
		isSource := func(a ipstate.Address) bool { return a.Prefix.Addr() == r.Source }
		return r.Source.IsValid() && !slices.ContainsFunc(state.Addresses, isSource)
	})
}

func (movedLink) attach(ctx context.Context, l *lending) error {
	host, pod, r := l.tx.host, l.claim.pod, l.record
	link, err := host.conn.LinkByIndex(r.Link.HostIndex)
	if err != nil {
		return err
	}
	if err := r.Link.Mark(host.conn, link); err != nil {
		return err
	}
	if err := host.state.DetachAndSave(r.state, func() error { return l.tx.save(r) }); err != nil {
		return err
	}
	if err := moveRDMAIn(host, pod, r); err != nil {
		return err
	}
	from := host
	if r.rdmaMakesLink() && r.RDMA != nil {
		from, link, err = findRemadeLink(ctx, l)
	}
	if err == nil && from == host {
		link, err = move(host, link, pod, l.podPlan.State.Link, 0, r.Link.Tag)
	}
	if err != nil {
		return err
	}
	l.podPlan.State.Link.AltNames = link.AltNames // the move drops those that the pod has
	return l.setUpPod(link.Index, link.Name)
}

func (movedLink) detach(ctx context.Context, b *returning, at *location) error {
	switch {
	case !b.record.hasLink(): // a reservation
		return nil
	case at.presence == destroyed:
		b.skip("link", "the NIC", "it no longer exists, and counts as returned")
		return errors.Join(b.resetVF(ctx), untagLoopback(b.tx.host))
	}
	if !b.record.rdmaMakesLink() {
		// The RDMA device travels apart from the link, so neither may keep the other away.
		linkErr := returnLink(ctx, b, at)
		_, err := returnRDMA(ctx, b, at)
		return errors.Join(linkErr, err)
	}
	if isHome, err := returnRDMA(ctx, b, at); !isHome {
		return err
	}
	if err := at.lookAgain(ctx, b.tx.host, b.record, b.thorough); err != nil {
		return err
	}
	return returnLink(ctx, b, at)
}

func returnLink(ctx context.Context, b *returning, at *location) error {
	var err error
	if at.presence == present {
		err = bringHome(ctx, b, at)
	} else {
		b.waitFor("link", "the NIC", "it has not come home: something holds its namespace, or it has no driver")
	}
	if errors.Is(err, unix.ENODEV) { // it moved or vanished under our hands, so look again
		b.waitFor("link", "the NIC", err.Error())
		return nil
	}
	return err
}
