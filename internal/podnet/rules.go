package podnet

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/ipstate"
)

// loanProtocol marks the rules that loans add, so that they are told from the pod's own.
const loanProtocol = 110

// LastRulePriority comes just before the main table's rule.
const LastRulePriority = 32765

// IsRailRule reports whether source routing has added a rule for one of the addresses.
func IsRailRule(rule ipstate.Rule, addresses []netip.Prefix) bool {
	if rule.Protocol != loanProtocol || rule.Priority != LastRulePriority || rule.Table < firstRailTable {
		return false
	}
	return rule.Source.IsSingleIP() && slices.ContainsFunc(addresses, func(a netip.Prefix) bool { return a.Addr() == rule.Source.Addr() })
}

// addRules adds the rules that a pod lacks.
func addRules(pod *ipstate.Namespace, rules []ipstate.Rule) error {
	if len(rules) == 0 {
		return nil
	}
	have, err := pod.Rules()
	if err != nil {
		return err
	}
	for _, r := range rules {
		if slices.Contains(have, r) {
			continue
		}
		if err := pod.AddRule(r); err != nil {
			return err
		}
		have = append(have, r)
	}
	return nil
}

// RemoveRules deletes the unwanted ones of a pod's rules. The kernel deletes the
// first rule that has at least the given selectors, which may be a narrower one,
// so this looks again after each round and puts such a rule back.
func RemoveRules(pod *ipstate.Namespace, unwanted func(ipstate.Rule) bool) error {
	before, err := pod.Rules()
	if err != nil {
		return err
	}
	now := before
	for round := 0; round < len(before) && slices.ContainsFunc(now, unwanted); round++ {
		for _, rule := range now {
			if !unwanted(rule) {
				continue
			}
			if err := pod.DeleteRule(rule); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		if now, err = pod.Rules(); err != nil {
			return err
		}
	}
	lost := slices.DeleteFunc(slices.Clone(before), func(rule ipstate.Rule) bool { return unwanted(rule) || slices.Contains(now, rule) })
	return addRules(pod, lost)
}
