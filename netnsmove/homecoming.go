package netnsmove

import (
	"context"
	"errors"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// bringHome fetches a link from wherever it is, and restores it.
func bringHome(ctx context.Context, b *returning, at *location) error {
	host, r := b.tx.host, b.record
	var only []ipstate.Item
	if b.resume != nil && at.netns == host && at.link.Index == b.resume.Index {
		only = b.resume.Left
	}
	b.resume = nil
	if r.state.DaemonProtocols == nil { // an earlier release made the loan
		r.state.DaemonProtocols = b.tx.lender.daemons
	}
	want := *r.state
	if r.Link.Tag != "" {
		want.Link.AltNames = append(slices.Clone(want.Link.AltNames), r.Link.Tag)
	}
	if at.netns != host {
		restoreAutonegEarly(r, at)
		restoreEarly(r, at)
	}
	link, nameLost, err := fetch(b.tx, r, at, want.Link)
	if err != nil {
		return err
	}
	isFirst := only == nil && b.turn == nil
	if isFirst {
		if err := deletePodChildren(b, link.Index, at); err != nil {
			return err
		}
	}
	// The VF settings confine the pod, so they stay until the link has left it. They go
	// back before the link's own, since a VF refuses a MAC while its PF dictates another.
	otherErr := errors.Join(b.resetVF(ctx), restoreSoftRDMA(b, link))
	if isFirst && r.Manager != nil {
		if at.netns != host {
			want.Link.MTU = 0 // see restoreEarly
		}
		return errors.Join(otherErr, beginManagerTurn(b, link, want))
	}
	if err := restoreLink(b, link, &want, only, nameLost); err != nil || b.resume == nil || len(b.resume.Left) > 0 {
		return errors.Join(otherErr, err)
	}
	return errors.Join(otherErr, finishLink(b, link.Index))
}

// restoreEarly sets the MAC before the move, as a network manager may know the link by it, and the
// MTU, which a manager may set as soon as the link arrives. What fails here is left to the restore.
func restoreEarly(r *record, at *location) {
	var attrs rtnl.Attrs
	// A PF may still be dictating a VF's address.
	if mac, err := net.ParseMAC(r.state.Link.MAC); err == nil && !slices.Equal(mac, at.link.MAC) && r.HostVF == nil {
		attrs = attrs.Put(unix.IFLA_ADDRESS, mac)
	}
	if mtu := r.state.Link.MTU; r.Manager != nil && int(mtu) != at.link.MTU {
		attrs = attrs.PutU32(unix.IFLA_MTU, mtu)
	}
	if attrs != nil && setDown(at.netns, at.link) == nil {
		_ = at.netns.conn.SetLink(at.link.Index, attrs)
	}
}

// beginManagerTurn restores the link's own settings, and leaves the rest for after the turn.
func beginManagerTurn(b *returning, link rtnl.Link, want ipstate.State) error {
	report, err := b.tx.host.state.RestoreItems(link.Name, settingsOf(want), nil)
	if err != nil {
		return err
	}
	b.add(ipstate.Report{Restored: report.Restored})
	b.turn = newManagerTurn(link.Index, len(report.Left) == 0)
	return nil
}

// restoreLink makes one attempt, and sets the resume point.
func restoreLink(b *returning, link rtnl.Link, want *ipstate.State, only []ipstate.Item, nameLost bool) error {
	var delegated []ipstate.Item
	if b.turn != nil {
		want, delegated = b.turn.remainder(b.record.Manager, want)
	}
	report, err := b.tx.host.state.RestoreItems(link.Name, want, only)
	if err != nil {
		return err
	}
	if nameLost {
		key := "name " + want.Link.Name
		report.Left = slices.DeleteFunc(report.Left, func(item ipstate.Item) bool { return item.Kind == "link" && item.Key == key })
		b.skip("link", key, "another NIC has taken it, so this one is now "+link.Name)
	}
	b.add(report)
	b.report.Delegated = append(report.Delegated, delegated...)
	b.resume = &resumePoint{Index: link.Index, Left: append([]ipstate.Item{}, report.Left...)}
	if only != nil {
		return nil
	}
	switch turn := b.turn; {
	case turn == nil || turn.progress.Done:
	case turn.lacksCarrier: // when that comes, it will keep off or remove what was added by hand
		b.waitFor("manager", b.record.Manager.Manager, "it cannot take the NIC back without carrier")
		b.resume = nil
	default:
		b.skip("manager", b.record.Manager.Manager, turn.complaint())
	}
	// The NIC is home, so this must not fail the return.
	if err := b.tx.lender.noteHandover(b.record, b.turn); err != nil {
		b.tx.lender.log.Warn("the next loan will not know what to wait for", "nic", b.record.ID, "error", err)
	}
	return nil
}

// finishLink announces a link that is whole again, and takes its tag off.
func finishLink(b *returning, index int) error {
	host, r := b.tx.host, b.record
	untag := func() error {
		if r.Link.Tag == "" {
			return nil
		}
		return dropAltName(host, index, r.Link.Tag)
	}
	link, err := host.conn.LinkByIndex(index)
	switch {
	case err != nil:
		return err
	case len(r.state.Addresses) == 0 || len(r.state.Sysctls) == 0:
		return untag() // announcing borrows two sysctls, which only a full state could mend after a crash
	case link.Carrier():
		// The tag goes last, so that the link is found if a crash leaves its sysctls borrowed.
		if err := host.state.Announce(link.Name); err != nil {
			return err
		}
		return untag()
	case link.LosingCarrier() && !b.final:
		b.waitFor("link", "announcement", "the kernel has yet to act on the loss of carrier")
		return nil
	}
	// Without carrier, a change of altnames would end the announcements.
	if err := untag(); err != nil {
		return err
	}
	return host.state.Announce(link.Name)
}
