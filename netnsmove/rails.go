package netnsmove

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// firstRailTable is far from the numbers that hosts and the sbr plugin use, since
// a later NIC may bring its own tables.
const firstRailTable = 20000

// view is what a pod has before a loan.
type view struct {
	routes []ipstate.Route
	rules  []ipstate.Rule
	tables map[uint32]bool // in use
}

func viewOf(pod *place) (v view, err error) {
	if v.routes, err = pod.ip.Routes(); err != nil {
		return v, err
	}
	v.rules, err = pod.ip.Rules()
	v.tables = map[uint32]bool{}
	for _, r := range v.routes {
		v.tables[r.Table] = true
	}
	for _, r := range v.rules {
		v.tables[r.Table] = true
	}
	return v, err
}

func (v view) takeTable() uint32 {
	table := uint32(firstRailTable)
	for v.tables[table] {
		table++
	}
	v.tables[table] = true
	return table
}

func isDefault(r ipstate.Route) bool {
	return r.Table == unix.RT_TABLE_MAIN && r.Destination.Bits() == 0 && !r.From.IsValid()
}

// worstDefault returns the highest metric of the pod's default routes to dst, if it has one.
func (v view) worstDefault(dst netip.Prefix) (metric uint32, ok bool) {
	for _, r := range v.routes {
		if isDefault(r) && r.Destination == dst {
			metric, ok = max(metric, r.Metric), true
		}
	}
	return metric, ok
}

// sharing returns the pod's links that are on a subnet with the NIC, or have a
// route to the same place. Default routes are judged apart.
func (v view) sharing(nic *ipstate.State) map[string]bool {
	subnets, destinations := map[netip.Prefix]bool{}, map[netip.Prefix]bool{}
	for _, a := range nic.Addresses {
		if routable(a) {
			subnets[a.Subnet()] = true
		}
	}
	for _, r := range nic.Routes {
		destinations[r.Destination] = destinations[r.Destination] || r.Table == unix.RT_TABLE_MAIN
	}
	links := map[string]bool{}
	for _, r := range v.routes {
		if r.Type != unix.RTN_UNICAST || len(r.Paths) == 0 || r.Destination.Bits() == 0 {
			continue
		}
		shares := r.Table == unix.RT_TABLE_MAIN && destinations[r.Destination]
		if !r.Paths[0].Gateway.IsValid() {
			for subnet := range subnets {
				shares = shares || subnet.Overlaps(r.Destination)
			}
		}
		if shares {
			links[r.Paths[0].Link] = true
		}
	}
	return links
}

func routable(a ipstate.Address) bool {
	return a.Prefix.Addr().Is4() && a.Scope != unix.RT_SCOPE_HOST || a.Prefix.Addr().IsGlobalUnicast()
}

// route fits the NIC's routes in with the pod's, so that the pod keeps its
// default route and replies leave by the NIC that they are from.
func (p *plan) route(v view, mode SourceRouting, loans []*record) {
	for _, r := range p.state.Routes {
		v.tables[r.Table] = true
	}
	for _, r := range p.rules {
		v.tables[r.Table] = true
	}
	if _, ok := v.worstDefault(netip.PrefixFrom(netip.IPv6Unspecified(), 0)); ok && p.state.Link.MTU >= leastIPv6MTU {
		p.state.Sysctls["ipv6.conf.accept_ra_defrtr"] = "0"
	}
	// A default route that the Config gives a metric is meant to compete.
	competes := func(r ipstate.Route) bool {
		_, taken := v.worstDefault(r.Destination)
		return isDefault(r) && taken && !slices.ContainsFunc(p.asked, func(a ipstate.Route) bool {
			return sameSlot(a, r) && a.Metric != 0 && a.Metric != defaultIPv6Metric
		})
	}
	sharing := v.sharing(&p.state)
	needed := len(sharing) > 0 || slices.ContainsFunc(p.state.Routes, competes)
	hasSource := len(p.learned) > 0 || slices.ContainsFunc(p.state.Addresses, routable)
	if hasSource && (mode == SourceRoutingAlways || mode == SourceRoutingAuto && needed) {
		p.rules = append(p.rules, addTable(&p.state, v.takeTable(), p.learned)...)
		// A default route that is itself on loan may leave first, and then this one serves.
		p.state.Routes = slices.DeleteFunc(p.state.Routes, func(r ipstate.Route) bool {
			return competes(r) && slices.ContainsFunc(v.routes, func(o ipstate.Route) bool {
				return isDefault(o) && o.Destination == r.Destination &&
					!slices.ContainsFunc(loans, func(l *record) bool { return len(o.Paths) > 0 && l.Interface.Name == o.Paths[0].Link })
			})
		})
		for _, loan := range loans {
			if sharing[loan.Interface.Name] {
				p.addRail(v, loan)
			}
		}
	}
	for i := range p.state.Routes {
		r := &p.state.Routes[i]
		if competes(*r) { // it stays for sockets bound to the NIC
			worst, _ := v.worstDefault(r.Destination)
			r.Metric = max(r.Metric, worst+1, worst)
		}
		// IPv6 would join two NICs' routes into one that uses both at random.
		for r.Destination.Addr().Is6() && r.Paths[0].Gateway.IsValid() &&
			slices.ContainsFunc(v.routes, func(other ipstate.Route) bool { return sameSlot(other, *r) }) {
			r.Metric++
		}
	}
}

// addTable copies a link's main routes to a table, sets what keeps rails on one
// subnet from answering ARP for each other, and returns the rules for the table.
func addTable(state *ipstate.State, table uint32, learned []netip.Prefix) (rules []ipstate.Rule) {
	var routes []ipstate.Route
	covered := map[netip.Prefix]bool{}
	for _, r := range state.Routes {
		if r.Table == unix.RT_TABLE_MAIN && len(r.Paths) > 0 && !slices.ContainsFunc(r.Paths, func(p ipstate.Path) bool { return p.Link != state.Link.Name }) {
			r.Table, r.Order, covered[r.Destination] = table, nil, true
			routes = append(routes, r)
		}
	}
	add := func(source, subnet netip.Prefix) {
		rules = append(rules, ipstate.Rule{
			Family: rtnl.Family(source.Addr()), Priority: lastRulePriority, Source: source,
			Action: unix.FR_ACT_TO_TBL, Table: table, Protocol: loanProtocol,
		})
		r := ipstate.Route{
			Destination: subnet, Table: table, Type: unix.RTN_UNICAST, Protocol: unix.RTPROT_KERNEL,
			Metric: 256, Paths: []ipstate.Path{{Link: state.Link.Name}},
		}
		if source.Addr().Is4() {
			r.Metric, r.Scope, r.Source = 0, unix.RT_SCOPE_LINK, source.Addr()
		}
		if !covered[subnet] {
			routes, covered[subnet] = append(routes, r), true
		}
	}
	for _, a := range state.Addresses {
		if addr := a.Prefix.Addr(); routable(a) {
			add(netip.PrefixFrom(addr, addr.BitLen()), a.Subnet())
		}
	}
	for _, subnet := range learned {
		add(subnet, subnet)
	}
	state.Routes = append(state.Routes, routes...)
	// The kernel takes the higher of a link's and the namespace's rp_filter, so 2 holds.
	maps.Copy(state.Sysctls, map[string]string{"ipv4.conf.arp_ignore": "1", "ipv4.conf.arp_announce": "2", "ipv4.conf.rp_filter": "2"})
	return rules
}

// rail is a NIC that was alone on its subnet when it was lent. What it gets now
// needs no record: routes and sysctls leave with it, and cleanPod finds the rules.
type rail struct {
	link    string
	table   uint32
	sysctls map[string]string // its own Config's, which stand
}

func (p *plan) addRail(v view, loan *record) {
	var c checker
	s := c.config(loan.Config)
	if s.sourceRouting == SourceRoutingAuto && !slices.ContainsFunc(v.rules, loan.isRailRule) {
		p.rails = append(p.rails, rail{link: loan.Interface.Name, table: v.takeTable(), sysctls: s.sysctls})
	}
}

func (r rail) apply(pod *place) ([]ipstate.Rule, error) {
	live, err := pod.ip.Capture(r.link)
	if err != nil {
		return nil, err
	}
	state := ipstate.State{Link: live.Link, Addresses: live.Addresses, Routes: live.Routes, Sysctls: map[string]string{}}
	rules := addTable(&state, r.table, nil)
	maps.Copy(state.Sysctls, r.sysctls)
	if _, err := pod.ip.Restore(r.link, &state); err != nil {
		return nil, fmt.Errorf("source routing for %s: %s", r.link, err.Error())
	}
	return rules, nil
}
