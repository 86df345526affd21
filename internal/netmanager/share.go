package netmanager

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/ipstate"
)

// The kernel does not say who made an address, and managers mark their routes as
// "static", as administrators do. So an item is the manager's if it is leased or
// learnt, or if the profile names its address. That can claim too much, and decides
// what is restored only where the profile has changed during a loan.

func (t *Tenure) names(addr netip.Addr) bool { return slices.Contains(t.Named, addr) }

func (t *Tenure) assigns(addr netip.Addr) bool { return slices.Contains(t.Assigned, addr) }

func (t *Tenure) isLeased(a ipstate.Address) bool {
	return a.Lifetime != nil && a.Lifetime.Valid != ipstate.Forever || a.Prefix.Addr() == t.Lease
}

// Dynamic returns a tenure that owns only what is leased or learnt.
func (t *Tenure) Dynamic() *Tenure { return &Tenure{Manager: t.Manager, Lease: t.Lease} }

func (t *Tenure) owns(a ipstate.Address) bool {
	madeItsOwnLinkLocal := a.Prefix.Addr().IsLinkLocalUnicast() && a.Flags&unix.IFA_F_NOPREFIXROUTE != 0
	return t.isLeased(a) || t.assigns(a.Prefix.Addr()) || madeItsOwnLinkLocal
}

// ownsRoute leaves a route that other links share to niclend, which has taken the link out of it.
func (t *Tenure) ownsRoute(r ipstate.Route, state *ipstate.State) bool {
	if len(r.Paths) == 0 || slices.ContainsFunc(r.Paths, func(p ipstate.Path) bool { return p.Link != state.Link.Name }) {
		return false
	}
	switch r.Protocol {
	case unix.RTPROT_DHCP, unix.RTPROT_RA:
		return true
	case unix.RTPROT_KERNEL:
		return slices.ContainsFunc(state.Addresses, func(a ipstate.Address) bool {
			return t.owns(a) && (a.Prefix.Addr() == r.Source || !r.Source.IsValid() && a.Subnet() == r.Destination)
		})
	case unix.RTPROT_STATIC:
		gateway := r.Paths[0].Gateway
		return (r.Destination.Bits() == 0 && gateway.IsValid() || t.names(r.Destination.Addr())) && (!gateway.IsValid() || t.names(gateway))
	}
	return false
}

func (t *Tenure) ownsRule(r ipstate.Rule) bool {
	named := func(p netip.Prefix) bool { return !p.IsValid() || t.names(p.Addr()) }
	return r.Protocol == unix.RTPROT_STATIC && t.Digest != "" && named(r.Source) && named(r.Destination)
}

// Split divides a link's addresses, routes and rules into the manager's and the rest.
// The rest also has all else of the state. If now is set, the manager's part is only
// what its profile has lost since.
func (t *Tenure) Split(state *ipstate.State, now *Tenure) (rest, theirs *ipstate.State) {
	rest, theirs = new(*state), &ipstate.State{Link: state.Link}
	rest.Addresses, theirs.Addresses = partition(state.Addresses, func(a ipstate.Address) bool {
		return t.owns(a) && (now == nil || !now.owns(a))
	})
	rest.Routes, theirs.Routes = partition(state.Routes, func(r ipstate.Route) bool {
		return t.ownsRoute(r, state) && (now == nil || !now.ownsRoute(r, state))
	})
	rest.Rules, theirs.Rules = partition(state.Rules, func(r ipstate.Rule) bool {
		return t.ownsRule(r) && (now == nil || !now.ownsRule(r))
	})
	return rest, theirs
}

func partition[T any](all []T, picks func(T) bool) (others, picked []T) {
	for _, item := range all {
		if picks(item) {
			picked = append(picked, item)
		} else {
			others = append(others, item)
		}
	}
	return others, picked
}

// Items lists the manager's part of a state, from Split.
func (t *Tenure) Items(theirs *ipstate.State) (items []ipstate.Item) {
	add := func(kind, key string) { items = append(items, ipstate.Item{Kind: kind, Key: key, Owner: t.Manager}) }
	for _, a := range theirs.Addresses {
		add("address", a.String())
	}
	for _, r := range theirs.Routes {
		if r.Protocol != unix.RTPROT_KERNEL { // it comes with its address
			add("route", r.String())
		}
	}
	for _, r := range theirs.Rules {
		add("rule", r.String())
	}
	return items
}
