package podnet

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/ipstate"
)

// Addition is all that is needed to take off again what was added to a link in a
// pod, other than its rules. Its JSON is part of the record format.
type Addition struct {
	Addresses []ipstate.Address `json:"addresses,omitempty"`
	Routes    []ipstate.Route   `json:"routes,omitempty"`
	// Before is what the link had. The kernel drops a link's routes and neighbours
	// with its last IPv4 address, even those that were there first.
	Before *ipstate.State `json:"before"`
}

// Extend plans addresses, routes and rules for a link that is in the pod with the
// state live. They are fitted in as if they had come with the link.
func Extend(live *ipstate.State, config Config, pod *Pod) (*Plan, Addition) {
	p := &Plan{State: ipstate.State{Link: live.Link, Sysctls: map[string]string{}}}
	p.State.Link.Carrier = false // its link-local addresses are the kernel's affair
	var had []netip.Prefix
	for _, a := range live.Addresses {
		if !a.KernelMade() {
			p.State.Addresses, had = append(p.State.Addresses, a), append(had, a.Prefix)
		}
	}
	p.standing = slices.DeleteFunc(slices.Clone(live.Routes), func(r ipstate.Route) bool { return !isOwn(r, live.Link.Name) })
	p.table = pod.railTable(had)
	p.configure(config, pod)
	p.Rules = slices.DeleteFunc(p.Rules, func(r ipstate.Rule) bool { return IsRailRule(r, had) && slices.Contains(pod.rules, r) })
	p.State.Addresses = p.State.Addresses[len(had):]

	before := &ipstate.State{Clock: live.Clock, Link: live.Link, Routes: p.standing, Neighbors: live.Neighbors, Sysctls: map[string]string{}}
	// Announcing the addresses borrows the last two, and a crash may keep it from giving them back.
	for _, key := range append(slices.Collect(maps.Keys(p.State.Sysctls)), "ipv4.conf.arp_notify", "ipv6.conf.ndisc_notify") {
		if value, ok := live.Sysctls[key]; ok {
			before.Sysctls[key] = value
		}
	}
	return p, Addition{Addresses: p.State.Addresses, Routes: slices.Clone(p.State.Routes), Before: before}
}

// Remove takes the addition off the link that is now called link. It can be repeated.
func (a Addition) Remove(pod *ipstate.Namespace, link string, deleteAddress func(netip.Prefix) error) error {
	live, err := pod.Capture(link)
	if err != nil {
		return err
	}
	for _, r := range live.Routes {
		if !isOwn(r, link) || !a.brought(r) {
			continue
		}
		if err := pod.DeleteRoute(r); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	for _, address := range slices.Backward(a.Addresses) {
		if err := deleteAddress(address.Prefix); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return err
		}
	}
	if !live.Link.Up || link != a.Before.Link.Name { // the pod has taken the link over
		return nil
	}
	before := *a.Before
	before.Link = live.Link
	before.Link.Carrier = false
	if _, err := pod.Restore(link, &before); err != nil {
		return errors.New(err.Error())
	}
	return nil
}

// brought reports whether a route came with the addition. It may be in any table,
// since a NIC that came later or a chained plugin may have copied or moved it.
func (a Addition) brought(r ipstate.Route) bool {
	leadsAlike := func(o ipstate.Route) bool {
		return o.Destination == r.Destination && o.Paths[0].Gateway == r.Paths[0].Gateway
	}
	wasThere := func(o ipstate.Route) bool { return sameKey(o, r) && leadsAlike(o) }
	toSubnet := func(address ipstate.Address) bool { return address.Subnet() == r.Destination }
	if slices.ContainsFunc(a.Before.Routes, wasThere) {
		return false
	}
	return slices.ContainsFunc(a.Routes, leadsAlike) || slices.ContainsFunc(a.Addresses, toSubnet)
}
