package ipstate

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// monotonic reads the clock that lifetimes run on. Unlike the time of day it
// never jumps, and every process of one boot shares it.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// aged returns the state as it would be now, had the link never left, and names
// what has expired with the routes that needed it.
func (s *State) aged() (_ State, lapsed []string) {
	if s.Clock == 0 {
		return *s, nil
	}
	elapsed := uint32(max(monotonic()-s.Clock, 0) / time.Second)
	left := func(seconds uint32) uint32 {
		if seconds == Forever {
			return Forever
		}
		return seconds - min(seconds, elapsed)
	}
	now := *s
	now.Addresses, now.Nexthops, now.Routes = nil, nil, nil
	var expired []Address
	for _, a := range s.Addresses {
		if l := a.Lifetime; l != nil {
			if a.Lifetime = (&Lifetime{Valid: left(l.Valid), Preferred: left(l.Preferred)}); a.Lifetime.Valid == 0 {
				expired, lapsed = append(expired, a), append(lapsed, "address "+a.String())
				continue
			}
		}
		now.Addresses = append(now.Addresses, a)
	}
	stranded := func(p Path) bool {
		reaches := func(a Address) bool { return a.Subnet().Contains(p.Gateway) }
		return p.Link == s.Link.Name && !p.OnLink && slices.ContainsFunc(expired, reaches) && !slices.ContainsFunc(now.Addresses, reaches)
	}
	usable := map[uint32]bool{}
	for _, n := range s.Nexthops { // members come before their groups
		if len(n.Members) == 0 && !stranded(n.Path) || slices.ContainsFunc(n.Members, func(m Member) bool { return usable[m.ID] }) {
			now.Nexthops, usable[n.ID] = append(now.Nexthops, n), true
		} else {
			usable[n.ID], lapsed = false, append(lapsed, n.String())
		}
	}
	for _, r := range s.Routes {
		canUse, ours := usable[r.NexthopID]
		gone := ours && !canUse || r.Expires != 0 && left(r.Expires) == 0 || hasAddress(expired, r.Source) ||
			slices.ContainsFunc(r.Paths, stranded) ||
			r.Protocol == unix.RTPROT_KERNEL && slices.ContainsFunc(expired, func(a Address) bool { return a.Subnet() == r.Destination })
		if gone {
			lapsed = append(lapsed, "route "+r.String())
			continue
		}
		r.Expires = left(r.Expires)
		now.Routes = append(now.Routes, r)
	}
	return now, lapsed
}

func hasAddress(addresses []Address, addr netip.Addr) bool {
	return addr.IsValid() && slices.ContainsFunc(addresses, func(a Address) bool { return a.Prefix.Addr() == addr })
}
