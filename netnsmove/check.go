package netnsmove

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// Check reports whether the owner's NIC is in its pod, up, and with its name,
// addresses and routes. The error matches ErrNoLoan or ErrDrift if not.
//
// It allows for what chained CNI plugins do: a route may be in another table, an
// address may have another rule, and MTU, MAC and sysctls are not compared.
func (l *Lender) Check(_ context.Context, owner Owner) error {
	if err := owner.validate(); err != nil {
		return err
	}
	records, err := l.records()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(records, func(r *record) bool { return r.Owner == owner && (r.Phase == PhaseLent || r.damage != nil) })
	if i < 0 {
		return fmt.Errorf("%w for %s", ErrNoLoan, owner)
	}
	r := records[i]
	if r.damage != nil {
		return r.damage
	}
	faults, err := r.drift()
	if err == nil && len(faults) > 0 {
		err = fmt.Errorf("%s: %w: %s", r.ID, ErrDrift, strings.Join(faults, "; "))
	}
	return err
}

func (r *record) drift() (faults []string, _ error) {
	pod, err := r.openPod()
	if pod == nil {
		return []string{"the namespace " + r.Netns + " is gone"}, err
	}
	defer pod.close()
	if r.Link == (identity{}) {
		return nil, nil
	}
	link, found := r.Link.in(pod, r.Link.PodIndex)
	if !found {
		return []string{"the pod has no " + r.Interface.Name}, nil
	}
	live, err := pod.ip.Capture(link.Name)
	if err != nil {
		return nil, err
	}
	expect := func(ok bool, fault string) {
		if !ok {
			faults = append(faults, fault)
		}
	}
	expect(link.Name == r.Interface.Name, r.Interface.Name+" was renamed to "+link.Name)
	expect(link.Up(), "the link is down")
	for _, prefix := range r.Interface.Addresses {
		expect(slices.ContainsFunc(live.Addresses, func(a ipstate.Address) bool { return a.Prefix == prefix }), "address "+prefix.String()+" is missing")
	}
	present := map[[2]string]bool{}
	for _, route := range live.Routes {
		for _, path := range route.Paths {
			present[[2]string{route.Destination.String(), text(path.Gateway)}] = true
		}
	}
	for _, route := range r.Interface.Routes {
		expect(present[[2]string{route.Destination, route.Gateway}], "the route to "+route.Destination+" is missing")
	}
	for _, rule := range r.PodRules {
		covers := func(have ipstate.Rule) bool { return have.Source.Contains(rule.Source.Addr()) }
		own := slices.ContainsFunc(r.Interface.Addresses, func(a netip.Prefix) bool { return a.Addr() == rule.Source.Addr() })
		expect(!own || slices.ContainsFunc(live.Rules, covers), "the rule from "+rule.Source.String()+" is missing")
	}
	return faults, nil
}

// LinkStatus reads the carrier and counters of a lent NIC in its pod. The error
// matches nic.ErrNotFound if the link is not there, or the device has none.
func (l *Lender) LinkStatus(_ context.Context, loan Loan) (LinkStatus, error) {
	r, err := l.peek(loan.ID)
	if err != nil {
		return LinkStatus{}, err
	}
	absent := fmt.Errorf("%w: %s has no link in the pod of %s", nic.ErrNotFound, loan.ID, loan.Owner)
	if r == nil || r.Owner != loan.Owner {
		return LinkStatus{}, absent
	}
	pod, err := r.openPod()
	if err != nil {
		return LinkStatus{}, err
	} else if pod == nil {
		return LinkStatus{}, absent
	}
	defer pod.close()
	link, found := r.Link.in(pod, r.Link.PodIndex)
	if found { // again, with its counters
		link, err = pod.nl.GetLink(rtnl.LinkHeader(link.Index, 0, 0))
	}
	if !found || err != nil {
		return LinkStatus{}, absent
	}
	s := LinkStatus{Name: link.Name, Up: link.Up(), Carrier: link.Carrier()}
	stats := link.Attrs.Get(unix.IFLA_STATS64)
	for i, counter := range []*uint64{&s.RxPackets, &s.TxPackets, &s.RxBytes, &s.TxBytes, &s.RxErrors, &s.TxErrors, &s.RxDropped, &s.TxDropped} {
		*counter = rtnl.U64(stats[min(8*i, len(stats)):])
	}
	return s, nil
}
