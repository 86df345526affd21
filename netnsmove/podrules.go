package netnsmove

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/ipstate"
)

// addRules adds the rules that a pod lacks.
func addRules(pod *place, rules []ipstate.Rule) error {
	if len(rules) == 0 {
		return nil
	}
	have, err := pod.ip.Rules()
	for _, r := range rules {
		if err == nil && !slices.Contains(have, r) {
			have, err = append(have, r), pod.ip.AddRule(r)
		}
	}
	return err
}

func (r *record) isRailRule(rule ipstate.Rule) bool {
	return rule.Protocol == loanProtocol && rule.Priority == lastRulePriority && rule.Table >= firstRailTable && rule.Source.IsSingleIP() &&
		slices.ContainsFunc(r.Interface.Addresses, func(a netip.Prefix) bool { return a.Addr() == rule.Source.Addr() })
}

// cleanPod removes the loan's rules from a pod that lives on, but for those that
// another loan there has too. The rest leaves with the link.
func (c *call) cleanPod(r *record, pod *place) error {
	if pod == nil {
		return nil
	}
	before, err := pod.ip.Rules()
	ours := func(rule ipstate.Rule) bool { return slices.Contains(r.PodRules, rule) || r.isRailRule(rule) }
	if !slices.ContainsFunc(before, ours) {
		return err
	}
	others, err := c.records()
	if err != nil {
		return err
	}
	return removeRules(pod, before, func(rule ipstate.Rule) bool {
		return ours(rule) && !slices.ContainsFunc(others, func(o *record) bool {
			return o.ID != r.ID && o.NetnsID == r.NetnsID && o.Phase != PhaseReturning && slices.Contains(o.PodRules, rule)
		})
	})
}

// removeRules deletes the unwanted ones of a pod's rules. The kernel deletes the
// first rule that has at least the given selectors, which may be a narrower one,
// so this looks again after each round and puts such a rule back.
func removeRules(pod *place, before []ipstate.Rule, unwanted func(ipstate.Rule) bool) error {
	now := before
	for round := 0; round < len(before) && slices.ContainsFunc(now, unwanted); round++ {
		for _, rule := range now {
			if unwanted(rule) {
				if err := pod.ip.DeleteRule(rule); err != nil && !errors.Is(err, unix.ENOENT) {
					return err
				}
			}
		}
		var err error
		if now, err = pod.ip.Rules(); err != nil {
			return err
		}
	}
	return addRules(pod, slices.DeleteFunc(slices.Clone(before), func(rule ipstate.Rule) bool { return unwanted(rule) || slices.Contains(now, rule) }))
}
