// Package firewall turns the policies and the mesh of a pod's profiles into one
// nftables table in the pod's namespace.
package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
)

const (
	loopback = "lo"
	// primary is what containerd and CRI-O call the interface of the pod network.
	primary = "eth0"

	// mostRules bounds the kernel memory and the time that one pod can ask for.
	// The largest profile that the schema admits fits.
	mostRules = 24000

	// beforeNAT is after connection tracking, which reassembles fragments, and
	// before any redirection, so that a policy sees the original destination.
	beforeNAT nftables.ChainPriority = -150
)

// ICMPv6 types.
const (
	mldQuery, mldDone, mldReport2  = 130, 132, 143
	routerSolicit                  = 133
	neighborSolicit, neighborReply = 135, 136
)

// Ruleset is the content of the table. The zero value means no table.
type Ruleset struct {
	chains []*chain
}

type chain struct {
	nftables.Chain
	rules []match
}

func (c *chain) add(parts ...match) { c.rules = append(c.rules, slices.Concat(parts...)) }

func (r *Ruleset) chain(name string) *chain {
	c := &chain{Chain: nftables.Chain{Name: name}}
	r.chains = append(r.chains, c)
	return c
}

func (r *Ruleset) hook(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *chain {
	c := r.chain(name)
	c.Type, c.Hooknum, c.Priority = kind, hook, &priority
	return c
}

// Build adds up the parts of one pod. Packets from the node's addresses pass if
// they arrive on the primary interface.
func Build(parts []*Part, node []netip.Addr) (*Ruleset, error) {
	r := &Ruleset{}
	var ingress, egress []*filter
	for _, part := range parts {
		if part.ingress != nil {
			ingress = append(ingress, part.ingress)
		}
		if part.egress != nil {
			egress = append(egress, part.egress)
		}
		if part.inbound == nil && part.outbound == nil {
			continue
		}
		if len(r.chains) > 0 {
			return nil, errors.New("mesh: another of the pod's profiles has one already")
		}
		r.hook("mesh-inbound", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, *nftables.ChainPriorityNATDest).rules = part.inbound
		r.hook("mesh-outbound", nftables.ChainTypeNAT, nftables.ChainHookOutput, *nftables.ChainPriorityNATDest).rules = part.outbound
	}
	if ingress != nil {
		always := []match{icmp6(routerSolicit, neighborReply, 255)}
		for _, addr := range node {
			always = append(always, slices.Concat(inward().name(primary), inward().peer(netip.PrefixFrom(addr, addr.BitLen()))))
		}
		r.policy("ingress", inward(), always, ingress)
		r.hook("prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeNAT).add(jump("ingress"))
	}
	if egress != nil {
		always := []match{icmp6(routerSolicit, routerSolicit, 255), icmp6(neighborSolicit, neighborReply, 255)}
		r.policy("egress", outward(), always, egress)
		r.hook("output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeNAT).add(jump("egress"))
		// A pod inherits IPv4 forwarding from its node, and so routes between its NICs.
		r.hook("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, beforeNAT).add(jump("egress"))
	}
	if n := r.size(); n > mostRules {
		return nil, fmt.Errorf("policy: the pod's profiles come to %d firewall rules, and the limit is %d", n, mostRules)
	}
	return r, nil
}

func (r *Ruleset) size() (rules int) {
	for _, c := range r.chains {
		rules += len(c.rules)
	}
	return rules
}

// policy writes one direction: what always passes, what each filter allows, and
// then a drop for every isolated interface.
func (r *Ruleset) policy(name string, s side, always []match, filters []*filter) {
	c := r.chain(name)
	// Only replies get a free pass. The opener's packets meet the allow lists
	// every time, so that an edit also ends connections that it no longer allows.
	for _, m := range slices.Concat([]match{s.name(loopback), reply(), related()}, always,
		[]match{icmp6(mldQuery, mldDone, 1), icmp6(mldReport2, mldReport2, 1), igmp()}) {
		c.add(m, accept())
	}
	for i, f := range filters {
		list := r.chain(fmt.Sprintf("%s-%d", name, i))
		for j, allow := range f.allow {
			r.when(list, fmt.Sprintf("%s-%d", list.Name, j), allow, accept())
		}
		r.when(c, "", conditions{f.links}, jump(list.Name))
	}
	for _, f := range filters {
		r.when(c, "", conditions{f.links}, drop())
	}
}

// when adds rules to c that end in action if the conditions hold. Each choice
// after the first gets a chain, called after name, so that the number of rules
// is the sum of the lists' lengths and not their product.
func (r *Ruleset) when(c *chain, name string, all conditions, action match) {
	var common match
	var choices conditions
	for _, list := range all {
		if len(list) == 1 {
			common = append(common, list[0]...)
		} else if len(list) > 1 {
			choices = append(choices, list)
		}
	}
	if len(choices) == 0 {
		c.add(common, action)
	}
	for i, list := range choices {
		next, then := c, action
		if i < len(choices)-1 {
			next = r.chain(fmt.Sprintf("%s-%d", name, i))
			then = jump(next.Name)
		}
		for _, m := range list {
			c.add(common, m, then)
		}
		c, common = next, nil
	}
}
