package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/linkid"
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
	loan.HostName = check.linkName("hostName", loan.HostName)
	if loan.HostName == "" {
		check.fail("hostName", "", "is required")
	}
	for _, prefix := range loan.Addresses {
		check.address("addresses", prefix.String())
	}
	if err := check.err(); err != nil {
		return err
	}
	t, err := l.begin(l.host.Netns)
	if err != nil {
		return err
	}
	defer t.end()
	r, err := foreignRecord(ctx, t.host, loan)
	if err != nil {
		return err
	}
	if err := t.lockLoan(ctx, r.ID); err != nil {
		return err
	}
	if _, err := t.run(ctx, verbAdopt, adoption{l.store, r}); err != nil {
		return err
	}
	return giveBack(ctx, t, r).Err
}

// adoption is the change that gives a foreign loan a record. It leaves the kernel to the return.
type adoption struct {
	store  *ipstate.Store
	record *record
}

// plan refuses a link that is on loan from niclend, and keeps a reservation of the NIC.
func (a adoption) plan(context.Context) (*record, error) {
	r := a.record
	records, err := peekAll(a.store)
	for _, ours := range records {
		sameInPod := r.Link.PodIndex != 0 && ours.NetnsID == r.NetnsID && ours.Link.PodIndex == r.Link.PodIndex
		switch {
		case ours.ID == r.ID && ours.Phase == PhaseReserved:
			r.Phase, r.Reservation, r.ReservationLabels = ours.Phase, ours.Owner, ours.Labels
		case ours.ID == r.ID || sameInPod:
			return nil, cmp.Or(ours.damage, error(&BusyError{Loan: ours.Loan}))
		}
	}
	return r, err
}

func (adoption) apply(context.Context) error { return nil }

func (adoption) await(context.Context) (bool, error) { return true, nil }

// foreignRecord makes the record that the loan would have had.
func foreignRecord(ctx context.Context, host *netns, loan ForeignLoan) (*record, error) {
	r, at := &record{HostNetnsID: host.id, Loan: Loan{Owner: loan.Owner}}, host
	if loan.Netns != "" {
		path, err := lastingPath(loan.Netns)
		if err == nil {
			at, err = openRequested(loan.Netns, host)
		}
		if err != nil {
			return nil, err
		}
		defer at.close()
		r.Netns, r.NetnsID = path, at.id
	}
	device, err := at.find(ctx, nic.Selector{Name: loan.Name})
	if err != nil {
		return nil, err
	}
	link, err := at.conn.LinkByName(device.Name)
	if errors.Is(err, unix.ENODEV) {
		return nil, fmt.Errorf("%w: link %s: %w", nic.ErrNotFound, loan.Name, err)
	} else if err != nil {
		return nil, err
	}
	live, err := at.state.Capture(link.Name)
	if err != nil {
		return nil, err
	}
	r.state = hostState(live.Link, loan)
	device.Name = loan.HostName
	if device.Kind == nic.KindVirtual {
		device.ID = loan.HostName
	}
	r.ID, r.Device, r.Link, r.Interface.Name = device.ID, device, identify(link, device), link.Name
	if at != host {
		r.Link.HostIndex, r.Link.PodIndex = 0, link.Index
	}
	return r, nil
}

// hostState returns as much as is known of what the link had on the host.
func hostState(link ipstate.Link, loan ForeignLoan) *ipstate.State {
	link.Name, link.Alias, link.Up, link.Carrier, link.Master = loan.HostName, "", loan.Up, false, ""
	link.AltNames = slices.DeleteFunc(link.AltNames, func(name string) bool { return name == loan.HostName || linkid.IsTag(name) })
	state := &ipstate.State{Link: link}
	for _, prefix := range loan.Addresses {
		state.Addresses = append(state.Addresses, newAddress(prefix))
	}
	return state
}
