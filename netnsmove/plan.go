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

const leastIPv6MTU = 1280

// plan is what a loan does in the pod.
type plan struct {
	state ipstate.State
	rules []ipstate.Rule
	// rails are NICs lent earlier that now need source routing too.
	rails []rail
	// learned are the subnets in which the pod will configure addresses by itself.
	learned  []netip.Prefix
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
	s, loans := j.settings, j.lentInto(j.pod)
	p := &plan{state: ipstate.State{Link: j.podLink(host.Link, name), Sysctls: map[string]string{}, Ethtool: s.ethtool}}
	if s.carry != CarryNone {
		p.carryAddresses(host, s.carry == CarryAll && host.Link.Up)
	}
	if s.carry == CarryAll {
		p.carryRoutes(host)
		p.carryRules(host)
		p.carryRouter(host, view)
		p.renumberTables(view, loans)
		p.state.Neighbors = slices.Clone(host.Neighbors)
	}
	p.addConfigured(s)
	var c checker
	if slices.ContainsFunc(p.state.Addresses, func(a ipstate.Address) bool { return a.Prefix.Addr().Is6() }) ||
		slices.ContainsFunc(p.state.Routes, func(r ipstate.Route) bool { return r.Destination.Addr().Is6() || r.Paths[0].Gateway.Is6() }) {
		p.state.Sysctls["ipv6.conf.disable_ipv6"] = "0"
		if mtu := p.state.Link.MTU; mtu < leastIPv6MTU {
			c.fail("mtu", fmt.Sprint(mtu), fmt.Sprintf("the NIC has IPv6 addresses or routes, which need %d", leastIPv6MTU))
		}
	}
	p.route(view, s.sourceRouting, loans)
	maps.Copy(p.state.Sysctls, s.sysctls)
	for i := range p.rules {
		p.rules[i].Protocol = loanProtocol
	}
	for i, r := range s.routes {
		if r.Source.IsValid() && !p.owns(view, r.Source) {
			c.fail(fmt.Sprintf("routes[%d].source", i), r.Source.String(), "is no address of the NIC or the pod")
		}
		if path := r.Paths[0]; !p.reaches(path) {
			c.fail(fmt.Sprintf("routes[%d].gateway", i), path.Gateway.String(), "is in none of the NIC's subnets; add an address or a direct route, or set onLink")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.sysctls)) {
		if _, ok := host.Sysctls[key]; !ok && host.Sysctls != nil {
			c.fail("sysctls", key, "this kernel has no such setting"+didYouMean(key, host.Sysctls))
		}
	}
	return p, c.err()
}

func hasAddress(state *ipstate.State, addr netip.Addr) bool {
	return slices.ContainsFunc(state.Addresses, func(a ipstate.Address) bool { return a.Prefix.Addr() == addr })
}

// owns reports whether the pod will have an address.
func (p *plan) owns(v view, addr netip.Addr) bool {
	return hasAddress(&p.state, addr) ||
		slices.ContainsFunc(v.routes, func(r ipstate.Route) bool { return r.Type == unix.RTN_LOCAL && r.Destination.Contains(addr) })
}

func (p *plan) reaches(path ipstate.Path) bool {
	gateway := path.Gateway
	return !gateway.IsValid() || path.OnLink || gateway.Is6() && gateway.IsLinkLocalUnicast() ||
		slices.ContainsFunc(p.state.Addresses, func(a ipstate.Address) bool { return a.Subnet().Contains(gateway) }) ||
		slices.ContainsFunc(p.state.Routes, func(r ipstate.Route) bool { return !r.Paths[0].Gateway.IsValid() && r.Destination.Contains(gateway) })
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
	link.Name, link.Up, link.Carrier, link.Master, link.VRFTable, link.Token = name, true, false, "", 0, netip.Addr{}
	link.AltNames = slices.DeleteFunc(slices.Clone(link.AltNames), func(alt string) bool { return alt == name || isTag(alt) || j.pod.has(alt, 0) })
	if vf := j.settings.vf; vf != nil {
		link.MAC = cmp.Or(vf.MAC, link.MAC)
	}
	link.MAC, link.MTU = cmp.Or(want.MAC, link.MAC), cmp.Or(want.MTU, link.MTU)
	link.GSOMaxSize, link.GROMaxSize = want.GSOMaxSize, want.GROMaxSize
	link.GSOIPv4MaxSize, link.GROIPv4MaxSize = want.GSOIPv4MaxSize, want.GROIPv4MaxSize
	return link
}

func (p *plan) addConfigured(s settings) {
	have := map[netip.Addr]bool{}
	for _, a := range p.state.Addresses {
		have[a.Prefix.Addr()] = true
	}
	for _, a := range s.addresses {
		if addr := a.Prefix.Addr(); !have[addr] {
			p.addAddress(a)
			have[addr] = true
		}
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
	skipped, err := pod.ip.Restore(link, &p.state)
	for _, item := range skipped {
		p.skipped = append(p.skipped, "not carried: "+item)
	}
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
