package netnsmove

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/ipstate"
)

// lentInto describes the loans that a pod has.
func lentInto(pod *netns, records []*record) (lent []podnet.Lent) {
	for _, r := range records {
		if r.NetnsID != pod.id || r.Phase == PhaseReturning {
			continue
		}
		nic := podnet.Lent{Name: r.Interface.Name, Addresses: r.Interface.Addresses, Config: r.Config.parsed().pod}
		for _, route := range r.Interface.Routes {
			if !slices.Contains(nic.Tables, uint32(route.Table)) {
				nic.Tables = append(nic.Tables, uint32(route.Table))
			}
		}
		lent = append(lent, nic)
	}
	return lent
}

// removePodRules removes rules of a loan from a pod that lives on, and those that source
// routing has added for the addresses. A rule stays if another loan there has it too.
func removePodRules(store *ipstate.Store, r *record, pod *netns, rules []ipstate.Rule, addresses []netip.Prefix) error {
	isOwn := func(rule ipstate.Rule) bool {
		return slices.Contains(rules, rule) || podnet.IsRailRule(rule, addresses)
	}
	live, err := pod.state.Rules()
	if !slices.ContainsFunc(live, isOwn) { // most returns need not read every record
		return err
	}
	others, err := peekAll(store)
	if err != nil {
		return err
	}
	others = slices.DeleteFunc(others, func(o *record) bool { return o.ID == r.ID || o.NetnsID != r.NetnsID || o.Phase == PhaseReturning })
	return podnet.RemoveRules(pod.state, func(rule ipstate.Rule) bool {
		return isOwn(rule) && !slices.ContainsFunc(others, func(o *record) bool {
			// A rail's rule may have been added for it by a later loan, and then is in no record.
			isItsRail := podnet.IsRailRule(rule, o.addressesInPod()) && !slices.Contains(rules, rule)
			return isItsRail || slices.Contains(o.PodRules, rule)
		})
	})
}

// describe returns a plan as callers see it.
func describe(plan *podnet.Plan) Interface {
	link := plan.State.Link
	out := Interface{Name: link.Name, MAC: link.MAC, MTU: int(link.MTU)}
	for _, a := range plan.State.Addresses {
		if addr := a.Prefix.Addr(); addr.Is4() || !addr.IsLinkLocalUnicast() {
			out.Addresses = append(out.Addresses, a.Prefix)
		}
	}
	for _, r := range plan.State.Routes {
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
	for _, r := range plan.Rules {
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
