package netnsmove

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// ForeignLoan is what is known of a NIC that another program lent.
type ForeignLoan struct {
	// Owner is recorded while the return lasts, so that Return can finish it.
	Owner Owner
	// Netns and Name say where the link is now. An empty Netns is the host's, for
	// a NIC that the kernel has sent home.
	Netns string
	Name  string
	// HostName, Addresses and Up are what the host is to have again.
	HostName  string
	Addresses []netip.Prefix
	Up        bool
}

// Recall returns a NIC that another program lent, with as much as is known of it,
// and is as safe from crashes as Return. The caller must make sure that the link
// is that NIC and not one of the pod's own. The error matches nic.ErrNotFound if
// there is no such link, and ErrBusy if it has a record.
func (l *Lender) Recall(ctx context.Context, loan ForeignLoan) error {
	var check checker
	check.owner("owner", loan.Owner)
	if loan.HostName = check.linkName("hostName", loan.HostName); loan.HostName == "" {
		check.fail("hostName", "", "is required")
	}
	for _, prefix := range loan.Addresses {
		check.address("addresses", prefix.String())
	}
	if err := check.err(); err != nil {
		return err
	}
	c, err := l.begin()
	if err != nil {
		return err
	}
	defer c.end()
	r, err := c.adopt(ctx, loan)
	if err != nil {
		return err
	}
	unlock, err := c.store.Lock(ctx, r.ID)
	if err != nil {
		return err
	}
	defer unlock()
	records, err := c.records()
	if err != nil {
		return err
	}
	for _, ours := range records {
		inPod := r.Link.PodIndex != 0 && ours.NetnsID == r.NetnsID && ours.Link.PodIndex == r.Link.PodIndex
		if inPod || ours.ID == r.ID && ours.Phase != PhaseReserved {
			return cmp.Or(ours.damage, error(&BusyError{Loan: ours.Loan}))
		} else if ours.ID == r.ID {
			r.Reservation, r.ReservationLabels = ours.Owner, ours.Labels
		}
	}
	if err := c.write(r); err != nil {
		return err
	}
	return c.giveBack(ctx, r)
}

// adopt makes the record that the loan would have had.
func (c *call) adopt(ctx context.Context, loan ForeignLoan) (*record, error) {
	r := &record{HostNetnsID: c.home.id, Loan: Loan{Owner: loan.Owner}}
	r.enter(PhaseReturning)
	at, name := c.home, loan.HostName
	if loan.Netns != "" {
		pod, err := c.openPod(loan.Netns)
		if err != nil {
			return nil, err
		}
		defer pod.close()
		at, r.Netns, r.NetnsID = pod, lastingPath(loan.Netns), pod.id
	}
	device, err := nic.Find(ctx, nic.Selector{Name: loan.Name}, c.nicOptions(at))
	if err != nil {
		return nil, err
	}
	link, err := at.nl.LinkByIndex(device.Index)
	if err != nil {
		return nil, fmt.Errorf("%w: link %s: %w", nic.ErrNotFound, loan.Name, err)
	}
	live, err := at.ip.Capture(link.Name)
	if err != nil {
		return nil, err
	}
	r.state = &ipstate.State{Link: live.Link}
	host := &r.state.Link
	host.Name, host.Alias, host.Up, host.Carrier, host.Master = name, "", loan.Up, false, ""
	host.AltNames = slices.DeleteFunc(host.AltNames, func(alt string) bool { return alt == name || isTag(alt) })
	for _, prefix := range loan.Addresses {
		r.state.Addresses = append(r.state.Addresses, newAddress(prefix))
	}
	if device.Name = name; device.Kind == nic.KindVirtual {
		device.ID = name
	}
	r.ID, r.Device, r.Link = device.ID, device, identify(link, device)
	if r.Interface.Name = link.Name; at != c.home {
		r.Link.HostIndex, r.Link.PodIndex = 0, link.Index
	}
	return r, nil
}
