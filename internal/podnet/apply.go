package podnet

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/niclend/niclend/ipstate"
)

// Apply sets up the link that is now called link in the pod. A carried route that
// cannot work there, as when its gateway lies behind another NIC, is taken out of
// the plan with a warning.
func (p *Plan) Apply(pod *ipstate.Namespace, link string) error {
	report, err := pod.RestoreItems(link, &p.State, nil)
	if err != nil {
		return err
	}
	if !p.dropCarried(report.Left) {
		return errors.New(report.Err().Error()) // as text, so that it is not taken for an unfinished return
	}
	for _, item := range slices.Concat(report.Skipped, report.Left) {
		p.Warnings = append(p.Warnings, "not carried: "+item.String())
	}
	rules := p.Rules
	for _, r := range p.rails {
		more, err := r.apply(pod)
		if err != nil {
			return fmt.Errorf("source routing for %s: %w", r.link, err)
		}
		rules = slices.Concat(rules, more)
	}
	return addRules(pod, rules)
}

// dropCarried takes the items out of the plan, and reports whether all were carried routes.
func (p *Plan) dropCarried(items []ipstate.Item) bool {
	if len(items) == 0 {
		return true
	}
	dropped := map[ipstate.Item]bool{}
	for _, item := range items {
		dropped[ipstate.Item{Kind: item.Kind, Key: item.Key}] = false
	}
	p.State.Routes = slices.DeleteFunc(p.State.Routes, func(r ipstate.Route) bool {
		item := ipstate.Item{Kind: "route", Key: r.String()}
		_, failed := dropped[item]
		if failed && !slices.ContainsFunc(p.asked, func(a ipstate.Route) bool { return a.Destination == r.Destination }) {
			dropped[item] = true
		}
		return dropped[item]
	})
	return !slices.Contains(slices.Collect(maps.Values(dropped)), false)
}

// apply gives the rail its table, and returns the rules for that.
func (r rail) apply(pod *ipstate.Namespace) ([]ipstate.Rule, error) {
	live, err := pod.Capture(r.link)
	if err != nil {
		return nil, err
	}
	state := ipstate.State{Link: live.Link, Addresses: live.Addresses, Sysctls: map[string]string{}}
	rules := addTable(&state, live.Routes, r.table, nil)
	maps.Copy(state.Sysctls, r.sysctls)
	if _, err := pod.Restore(r.link, &state); err != nil {
		return nil, errors.New(err.Error())
	}
	return rules, nil
}
