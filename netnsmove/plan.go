package netnsmove

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/ipstate"
)

// loanProtocol marks the rules that loans add, so that they are told from the pod's own.
const loanProtocol = 110

// plan is what a loan does in the pod.
type plan struct {
	state ipstate.State
	rules []ipstate.Rule
	// rails are NICs lent earlier that now need source routing too.
	rails    []rail
	asked    []ipstate.Route // from the Config: if one fails, so does the loan
	warnings []string
	skipped  []string // carried routes that the pod could not take
}

// planPod turns the host's state and the Config into the pod's state.
func (j *job) planPod(host *ipstate.State, name string) (*plan, error) {
	view, err := viewOf(j.pod)
	if err != nil {
		return nil, fmt.Errorf("read the pod's network: %w", err)
	}
	s := j.settings
	p := &plan{state: ipstate.State{Link: j.podLink(host.Link, name), Sysctls: map[string]string{}, Ethtool: s.ethtool}}
	if s.carry != CarryNone {
		p.carryAddresses(host, s.carry == CarryAll && host.Link.Up)
	}
	if s.carry == CarryAll {
		p.carryRoutes(host)
		p.carryRules(host)
		p.state.Neighbors = slices.Clone(host.Neighbors)
	}
	p.addConfigured(s)
	if slices.ContainsFunc(p.state.Addresses, func(a ipstate.Address) bool { return a.Prefix.Addr().Is6() }) {
		p.state.Sysctls["ipv6.conf.disable_ipv6"] = "0"
	}
	p.route(view, s.sourceRouting, j.lentInto(j.pod))
	maps.Copy(p.state.Sysctls, s.sysctls)
	for i := range p.rules {
		p.rules[i].Protocol = loanProtocol
	}
	var c checker
	for _, key := range slices.Sorted(maps.Keys(s.sysctls)) {
		if _, ok := host.Sysctls[key]; !ok && host.Sysctls != nil {
			c.fail("sysctls", key, "this kernel has no such setting"+didYouMean(key, host.Sysctls))
		}
	}
	return p, c.err()
}

// lentInto returns the loans that a pod has.
func (j *job) lentInto(pod *place) []*record {
	return slices.DeleteFunc(slices.Clone(j.records), func(r *record) bool { return r.NetnsID != pod.id || r.Phase == PhaseReturning })
}

// podLink returns a link's settings in the pod, given those it arrives with.
func (j *job) podLink(link ipstate.Link, name string) ipstate.Link {
	want := j.settings.link
	if j.req.Child == nil {
		link.Alias = link.Name // where host-device looks, should it have to return the NIC
	}
	link.Name, link.Up, link.Master, link.VRFTable, link.Token = name, true, "", 0, netip.Addr{}
	link.AltNames = slices.DeleteFunc(slices.Clone(link.AltNames), func(alt string) bool { return alt == name || isTag(alt) || j.pod.has(alt, 0) })
	if vf := j.settings.vf; vf != nil {
		link.MAC = cmp.Or(vf.MAC, link.MAC)
	}
	link.MAC, link.MTU = cmp.Or(want.MAC, link.MAC), cmp.Or(want.MTU, link.MTU)
	link.GSOMaxSize, link.GROMaxSize = want.GSOMaxSize, want.GROMaxSize
	link.GSOIPv4MaxSize, link.GROIPv4MaxSize = want.GSOIPv4MaxSize, want.GROIPv4MaxSize
	return link
}

func (p *plan) carryAddresses(host *ipstate.State, withRoutes bool) {
	for _, a := range host.Addresses {
		if l := a.Lifetime; l != nil && l.Valid != ipstate.Forever {
			p.warnings = append(p.warnings, fmt.Sprintf("address %s is leased for %d more seconds, and nothing renews it while the pod holds it", a, l.Valid))
			a.Lifetime = nil
		}
		if _, suffix, ok := strings.Cut(a.Label, ":"); ok {
			a.Label = p.state.Link.Name + ":" + suffix
			a.Label = a.Label[:min(len(a.Label), unix.IFNAMSIZ-1)]
		}
		if !withRoutes { // the subnet's route has to come from the kernel then
			a.Flags, a.SubnetRouteRemoved = a.Flags&^unix.IFA_F_NOPREFIXROUTE, false
		}
		p.addAddress(a)
	}
}

func (p *plan) addAddress(a ipstate.Address) {
	if a.Prefix.Addr().Is6() {
		a.Flags |= unix.IFA_F_NODAD
	}
	if !slices.ContainsFunc(p.state.Addresses, func(b ipstate.Address) bool {
		return b.String() == a.String() || a.Prefix.Addr().Is6() && b.Prefix.Addr() == a.Prefix.Addr()
	}) {
		p.state.Addresses = append(p.state.Addresses, a)
	}
}

// carryRoutes takes the NIC's own paths of each route, with nexthop objects spelt out.
func (p *plan) carryRoutes(host *ipstate.State) {
	own := map[netip.Addr]bool{}
	for _, a := range p.state.Addresses {
		own[a.Prefix.Addr()] = true
	}
	for _, r := range host.Routes {
		var paths []ipstate.Path
		for _, path := range slices.Concat(r.Paths, nexthopPaths(host, r.NexthopID)) {
			if path.Link == host.Link.Name {
				path.Link = p.state.Link.Name
				paths = append(paths, path)
			}
		}
		if len(paths) == 0 || r.Type == unix.RTN_BROADCAST && r.Protocol == unix.RTPROT_KERNEL {
			continue
		}
		if r.NexthopID != 0 && r.Destination.Addr().Is4() && !paths[0].Gateway.IsValid() {
			r.Scope = max(r.Scope, unix.RT_SCOPE_LINK)
		}
		r.Paths, r.NexthopID, r.Order, r.Expires, r.Table = paths, 0, nil, 0, podTable(host, r.Table)
		if !own[r.Source] {
			r.Source = netip.Addr{}
		}
		p.state.Routes = append(p.state.Routes, r)
	}
}

func nexthopPaths(host *ipstate.State, id uint32) (paths []ipstate.Path) {
	for _, n := range host.Nexthops {
		if n.ID != id {
			continue
		}
		if len(n.Members) == 0 {
			return []ipstate.Path{n.Path}
		}
		for _, m := range n.Members {
			for _, path := range nexthopPaths(host, m.ID) {
				path.Weight = min(m.Weight, 256)
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// podTable maps a VRF's table to the main one, as the pod has no VRF.
func podTable(host *ipstate.State, table uint32) uint32 {
	if table != 0 && table == host.Link.VRFTable {
		return unix.RT_TABLE_MAIN
	}
	return table
}

// carryRules takes the rules that are about this NIC. One that merely covers its
// address, such as "from 10.0.0.0/8 prohibit", could cut off the rest of the pod.
func (p *plan) carryRules(host *ipstate.State) {
	tables := map[uint32]bool{}
	for _, r := range p.state.Routes {
		tables[r.Table] = r.Table != unix.RT_TABLE_MAIN
	}
	for _, r := range host.Rules {
		original, named, foreign := r, false, false
		for _, link := range []*string{&r.InLink, &r.OutLink} {
			if *link == host.Link.Name || slices.Contains(host.Link.AltNames, *link) {
				*link, named = p.state.Link.Name, true
			} else if *link != "" && *link != "lo" {
				foreign = true
			}
		}
		narrow := slices.ContainsFunc(host.Addresses, func(a ipstate.Address) bool {
			within := func(prefix netip.Prefix) bool {
				return prefix.Contains(a.Prefix.Addr()) && prefix.Bits() >= a.Prefix.Bits()
			}
			return within(r.Source) || within(r.Destination)
		})
		r.Table = podTable(host, r.Table)
		switch {
		case !named && !narrow && !tables[r.Table]:
		case foreign || r.Invert || r.Action == unix.FR_ACT_GOTO:
			p.warnings = append(p.warnings, fmt.Sprintf("rule %s is not carried, as it involves more than this NIC", original))
		default:
			p.rules = append(p.rules, r)
		}
	}
}

func (p *plan) addConfigured(s settings) {
	for _, a := range s.addresses {
		p.addAddress(a)
	}
	for _, r := range s.routes {
		r.Paths = []ipstate.Path{{Link: p.state.Link.Name, Gateway: r.Paths[0].Gateway, OnLink: r.Paths[0].OnLink}}
		p.asked = append(p.asked, r)
	}
	// A route or neighbour that is asked for replaces a carried one in its place.
	p.state.Routes = append(slices.DeleteFunc(p.state.Routes, func(r ipstate.Route) bool {
		return r.Protocol != unix.RTPROT_KERNEL && slices.ContainsFunc(p.asked, func(a ipstate.Route) bool { return sameSlot(a, r) })
	}), p.asked...)
	p.state.Neighbors = append(slices.DeleteFunc(p.state.Neighbors, func(n ipstate.Neighbor) bool {
		return slices.ContainsFunc(s.neighbors, func(a ipstate.Neighbor) bool { return a.String() == n.String() })
	}), s.neighbors...)
	p.rules = append(p.rules, s.rules...)
}

// sameSlot reports whether two routes compete for the same packets.
func sameSlot(a, b ipstate.Route) bool {
	return a.Destination == b.Destination && a.From == b.From && a.Table == b.Table && a.Metric == b.Metric && a.TOS == b.TOS
}

// apply sets the link up. A carried route that cannot work in the pod, as when
// its gateway lies behind another NIC, is reported and left out.
func (p *plan) apply(pod *place, link string) error {
	err := pod.ip.Restore(link, &p.state)
	if left := (*ipstate.IncompleteError)(nil); errors.As(err, &left) {
		for _, item := range left.Missing {
			i := slices.IndexFunc(p.state.Routes, func(r ipstate.Route) bool { return strings.HasPrefix(item, "route "+r.String()+":") })
			if i < 0 || slices.ContainsFunc(p.asked, func(a ipstate.Route) bool { return a.Destination == p.state.Routes[i].Destination }) {
				return errors.New(left.Error()) // not to be taken for an unfinished return
			}
			p.state.Routes, p.skipped = slices.Delete(p.state.Routes, i, i+1), append(p.skipped, "not carried: "+item)
		}
	} else if err != nil {
		return err
	}
	rules := p.rules
	for _, r := range p.rails {
		more, err := r.apply(pod)
		if err != nil {
			return err
		}
		rules = slices.Concat(rules, more)
	}
	return addRules(pod, rules)
}

// describe returns the plan as callers see it.
func (p *plan) describe() Interface {
	link := p.state.Link
	out := Interface{Name: link.Name, MAC: link.MAC, MTU: int(link.MTU)}
	for _, a := range p.state.Addresses {
		if addr := a.Prefix.Addr(); addr.Is4() || !addr.IsLinkLocalUnicast() {
			out.Addresses = append(out.Addresses, a.Prefix)
		}
	}
	for _, r := range p.state.Routes {
		if r.Protocol == unix.RTPROT_KERNEL || r.Type != unix.RTN_UNICAST {
			continue
		}
		if r.Table == unix.RT_TABLE_MAIN {
			r.Table = 0
		}
		for _, path := range r.Paths {
			out.Routes = append(out.Routes, Route{
				Destination: r.Destination.String(), Gateway: text(path.Gateway), Source: text(r.Source), OnLink: path.OnLink,
				Table: int(r.Table), Metric: int(r.Metric), MTU: int(r.MTU), AdvMSS: int(r.AdvMSS),
			})
		}
	}
	for _, r := range p.rules {
		rule := Rule{Priority: int(r.Priority), Source: text(r.Source), Destination: text(r.Destination), Mark: int(r.Mark), Table: int(r.Table)}
		if r.Action == unix.FR_ACT_TO_TBL && r.InLink+r.OutLink == "" && !slices.Contains(out.Rules, rule) {
			out.Rules = append(out.Rules, rule)
		}
	}
	return out
}

// text returns "" for a zero address or prefix.
func text[T interface {
	IsValid() bool
	String() string
}](v T) string {
	if v.IsValid() {
		return v.String()
	}
	return ""
}
