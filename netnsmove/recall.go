package netnsmove

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// ForeignLoan is what is known of a NIC that another program lent. Such programs
// keep the host's name for it in the link's alias.
type ForeignLoan struct {
	// Owner is recorded while the return lasts, so that Return can finish it.
	Owner Owner
	// Netns may be empty or gone; then only a NIC that has come home is found.
	Netns string
	// Device may be empty, if Netns and PodName are given.
	Device  nic.Selector
	PodName string
	// HostName is the name to restore. Empty takes the alias.
	HostName string
	// Addresses and Up are the state to restore.
	Addresses []netip.Prefix
	Up        bool
}

// Recall returns a NIC that another program lent, with as much as is known of it.
// It takes only a link that shows signs of being on such a loan; if there is
// none the error matches nic.ErrNotFound. It is as safe from crashes as Return.
func (l *Lender) Recall(ctx context.Context, loan ForeignLoan) error {
	var check checker
	check.owner("owner", loan.Owner)
	loan.HostName = check.linkName("hostName", loan.HostName)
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
	at := c.home
	var link rtnl.Link
	found := false
	if handle, err := namespace.Open(loan.Netns); err == nil {
		pod, err := newPlace(handle)
		if err != nil {
			return nil, err
		}
		defer pod.close()
		if link, found = c.foreignInPod(ctx, pod, loan); found {
			at, r.Netns, r.NetnsID = pod, lastingPath(loan.Netns), pod.id
		}
	}
	if !found {
		link, found = c.foreignAtHome(ctx, loan)
	}
	name := cmp.Or(loan.HostName, link.Alias)
	if !found || !validLinkName(name) {
		return nil, fmt.Errorf("%w: no NIC that another program lent to %s", nic.ErrNotFound, loan.Owner)
	}
	device, err := nic.Find(ctx, nic.Selector{Name: link.Name}, c.nicOptions(at))
	if err != nil {
		return nil, err
	}
	live, err := at.ip.Capture(link.Name)
	if err != nil {
		return nil, err
	}
	r.state = &ipstate.State{Link: live.Link}
	host := &r.state.Link
	host.Name, host.Alias, host.Up, host.Master = name, "", loan.Up, ""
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

// foreignInPod goes by hardware where it can. A name alone is no proof, as it
// may be that of the pod's own interface, so the alias has to agree.
func (c *call) foreignInPod(ctx context.Context, pod *place, loan ForeignLoan) (rtnl.Link, bool) {
	if pod.id == c.home.id {
		return rtnl.Link{}, false
	}
	wanted := cmp.Or(loan.HostName, strings.TrimSpace(loan.Device.Name))
	if d, err := nic.Find(ctx, loan.Device, c.nicOptions(pod)); err == nil && d.Index != 0 {
		if link, err := pod.nl.LinkByIndex(d.Index); err == nil && link.BusDevice != "" && loan.Device.Name != link.Name {
			return link, true
		}
	}
	for _, name := range []string{loan.PodName, loan.HostName} {
		link, err := pod.nl.LinkByName(name)
		if err == nil && link.Alias != "" && (wanted == "" || link.Alias == wanted || slices.Contains(link.AltNames, wanted)) {
			return link, true
		}
	}
	return rtnl.Link{}, false
}

// foreignAtHome finds a NIC that the kernel sent home: down, and under its pod
// name or as devN. With a host name on record, any link of the device will do.
func (c *call) foreignAtHome(ctx context.Context, loan ForeignLoan) (rtnl.Link, bool) {
	sentHome := func(link rtnl.Link) bool {
		return !link.Up() && link.Alias != "" && (link.Name == loan.PodName ||
			strings.HasPrefix(link.Name, "dev") && strings.Trim(link.Name[3:], "0123456789") == "")
	}
	if d, err := nic.Find(ctx, loan.Device, c.nicOptions(c.home)); err == nil && d.Index != 0 {
		link, err := c.home.nl.LinkByIndex(d.Index)
		return link, err == nil && (loan.HostName != "" || sentHome(link))
	}
	wanted := cmp.Or(loan.HostName, strings.TrimSpace(loan.Device.Name))
	if wanted == "" {
		return rtnl.Link{}, false
	}
	links, _ := c.home.nl.Links()
	if i := slices.IndexFunc(links, func(link rtnl.Link) bool { return link.Alias == wanted && sentHome(link) }); i >= 0 {
		return links[i], true
	}
	return rtnl.Link{}, false
}
