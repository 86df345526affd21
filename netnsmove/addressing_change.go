package netnsmove

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// addressAddition is the change that puts an Addressing on a link that has none.
type addressAddition struct {
	tx      *transaction
	record  *record
	pod     *netns
	link    rtnl.Link
	want    Addressing
	podPlan *podnet.Plan

	announcement announcement
}

// plan takes the node's lock, so that no other NIC of the pod picks the same table meanwhile.
func (c *addressAddition) plan(ctx context.Context) (*record, error) {
	r := c.record
	if err := c.tx.lockNode(ctx); err != nil {
		return nil, err
	}
	records, err := peekAll(c.tx.lender.store)
	if err != nil {
		return nil, err
	}
	pod, err := podnet.Read(c.pod.state, lentInto(c.pod, records))
	if err != nil {
		return nil, err
	}
	live, err := c.pod.state.Capture(c.link.Name)
	if err != nil {
		return nil, err
	}
	config := c.want.config()
	config.SourceRouting, config.Sysctls, config.VRF = r.Config.SourceRouting, r.Config.Sysctls, r.Config.VRF
	plan, undo := podnet.Extend(live, config.parsed().pod, pod)
	var check checker
	check.faults(plan.Faults)
	if err := check.err(); err != nil {
		return nil, err
	}
	plan.Rules = slices.DeleteFunc(plan.Rules, func(rule ipstate.Rule) bool { return slices.Contains(r.PodRules, rule) })
	r.Added = &added{Addressing: c.want, Pending: true, Undo: undo, Rules: plan.Rules, Interface: r.Interface}
	r.PodRules, c.podPlan = slices.Concat(r.PodRules, plan.Rules), plan
	return r, nil
}

func (c *addressAddition) apply(context.Context) error {
	if err := c.podPlan.Apply(c.pod.state, c.link.Name); err != nil {
		return err
	}
	link, more := &c.record.Interface, describe(c.podPlan)
	link.Addresses = slices.Concat(link.Addresses, more.Addresses)
	displaced := describe(&podnet.Plan{State: ipstate.State{Routes: c.podPlan.Displaced}}).Routes
	kept := slices.DeleteFunc(slices.Clone(link.Routes), func(r Route) bool { return slices.Contains(displaced, r) })
	link.Routes, link.Rules = slices.Concat(kept, more.Routes), slices.Concat(link.Rules, more.Rules)
	c.announcement = announcement{
		pod: c.pod, record: c.record, index: c.link.Index,
		addresses: len(c.podPlan.State.Addresses), applied: time.Now(),
	}
	return nil
}

func (c *addressAddition) await(context.Context) (bool, error) {
	done, err := c.announcement.await()
	if done {
		c.record.Added.Pending, c.record.Addressed = false, true
	}
	return done, err
}

// addressRemoval is the change that takes an Addressing off, however much of it is there.
type addressRemoval struct {
	tx     *transaction
	record *record
	pod    *netns
	link   rtnl.Link
}

func (c *addressRemoval) plan(context.Context) (*record, error) {
	r := c.record
	r.Added.Pending, r.Addressed, r.Interface = true, false, r.Added.Interface
	return r, nil
}

func (c *addressRemoval) apply(ctx context.Context) error {
	r := c.record
	if err := c.tx.lockNode(ctx); err != nil {
		return err
	}
	if err := removePodRules(c.tx.lender.store, r, c.pod, r.Added.Rules, r.Added.prefixes()); err != nil {
		return err
	}
	return r.Added.Undo.Remove(c.pod.state, c.link.Name, func(prefix netip.Prefix) error {
		return c.pod.conn.DeleteAddress(c.link.Index, prefix)
	})
}

func (c *addressRemoval) await(context.Context) (bool, error) {
	r := c.record
	r.PodRules = slices.DeleteFunc(r.PodRules, func(rule ipstate.Rule) bool { return slices.Contains(r.Added.Rules, rule) })
	r.Added = nil
	return true, nil
}

// addressWithdrawal is a removal that leaves a way to send from the addresses. The record
// keeps the Addressing, by which a later removal or the return finds that way and ends it.
type addressWithdrawal struct{ addressRemoval }

func (c *addressWithdrawal) apply(ctx context.Context) error {
	if err := c.addressRemoval.apply(ctx); err != nil {
		return err
	}
	return c.record.Added.Undo.KeepSending(c.pod.state, c.link.Name)
}

func (c *addressWithdrawal) await(context.Context) (bool, error) {
	c.record.Added.Pending, c.record.Added.Withdrawn = false, time.Now().UTC()
	return true, nil
}
