package netnsmove

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/ipstate"
)

// lending is the change that makes a loan, or a reservation if the claim has no pod.
type lending struct {
	tx         *transaction
	claim      *claim
	attachment attachment
	before     *lending // the one before it in the transaction, if any

	// These are set by plan.
	record   *record
	podPlan  *podnet.Plan
	children hostChildren // read once in a transaction

	begun         bool // its record is written, so it has to be undone
	applied       time.Time
	announcement  announcement
	lateMAC       *lateMAC // set while a VF has yet to show its address
	softRDMATried int      // how many of the record's have been dealt with
}

func newLending(t *transaction, c *claim, before *lending) *lending {
	return &lending{tx: t, claim: c, attachment: attachmentOf(c.loan()), before: before}
}

func (l *lending) plan(ctx context.Context) (_ *record, err error) {
	c := l.claim
	if l.before != nil {
		l.children = l.before.children
		// The NIC before this one may have taken the last but one path of the default route.
		if c.device, err = l.tx.host.find(ctx, c.request.Device); err != nil {
			return nil, err
		}
	}
	r := &record{Loan: c.loan(), HostNetnsID: l.tx.host.id}
	if c.previous != nil {
		r.Phase, r.Reservation, r.ReservationLabels = c.previous.Phase, c.previous.Owner, c.previous.Labels
	}
	l.record = r
	if err := cmp.Or(l.tx.lender.checkCordon(ctx, c), l.attachment.check(l)); err != nil {
		return nil, err
	}
	hostVF, err := readVF(ctx, l.tx.host, c.device, c.settings.vf)
	if err != nil || c.reserves() {
		return r, err
	}
	r.Config, r.NetnsID, r.HostVF = c.request.Config, c.pod.id, hostVF
	if r.Netns, err = lastingPath(c.request.Netns); err != nil {
		return nil, err
	}
	return r, cmp.Or(l.attachment.plan(l), ctx.Err())
}

// planPod works out what the pod gets of a link that has the given state on the host.
func (l *lending) planPod(host *ipstate.State) error {
	c, r := l.claim, l.record
	config := l.podConfig()
	if taken, err := c.pod.conn.HasName(config.Link.Name); err != nil {
		return err
	} else if taken {
		return fmt.Errorf("%w: the pod already has an interface %s", ErrNameTaken, config.Link.Name)
	}
	pod, err := podnet.Read(c.pod.state, lentInto(c.pod, l.tx.records))
	if err != nil {
		return fmt.Errorf("read the pod's network: %w", err)
	}
	if config.VRF, err = planVRF(l, config.VRF, pod); err != nil {
		return err
	}
	l.podPlan = podnet.New(host, config, pod)
	var check checker
	check.faults(l.podPlan.Faults)
	for _, key := range slices.Sorted(maps.Keys(config.Sysctls)) {
		if _, known := host.Sysctls[key]; !known && host.Sysctls != nil {
			check.fail("sysctls", key, "this kernel has no such setting"+didYouMean(key, host.Sysctls))
		}
	}
	r.PodRules = l.podPlan.Rules
	l.describePod()
	return cmp.Or(check.err(), planRDMA(l.tx.host, r, c.settings.leavesRDMA))
}

// podConfig is the request's Config with its defaults filled in from the NIC.
func (l *lending) podConfig() podnet.Config {
	s := l.claim.settings
	s.pod.Link.Name = cmp.Or(s.pod.Link.Name, l.claim.device.Name)
	s.pod.Link.MAC = cmp.Or(s.pod.Link.MAC, value(s.vf).MAC)
	return s.pod
}

// describePod brings the record up to date with the plan.
func (l *lending) describePod() {
	l.record.Interface = describe(l.podPlan)
	l.record.Warnings = append(l.record.Warnings, l.podPlan.Warnings...)
	l.podPlan.Warnings = nil
}

func (l *lending) apply(ctx context.Context) error {
	l.begun = true
	if l.claim.reserves() {
		return l.attachment.reserve(l)
	}
	refused, err := setVF(ctx, l.tx.host, l.record.Device, l.claim.settings.vf)
	if err != nil {
		return err
	} else if len(refused) > 0 {
		return fmt.Errorf("vf.%s: %s", refused[0].Key, refused[0].Cause)
	}
	err = l.attachment.attach(ctx, l)
	l.applied = time.Now()
	l.announcement = announcement{
		pod: l.claim.pod, record: l.record, index: l.record.Link.PodIndex,
		addresses: len(l.record.Interface.Addresses), applied: l.applied,
	}
	return err
}

// setUpPod configures the link, which has arrived in the pod.
func (l *lending) setUpPod(index int, name string) error {
	l.record.Link.PodIndex = index
	want := &l.podPlan.State.Link
	if tag := l.record.Link.Tag; tag != "" && !slices.Contains(want.AltNames, tag) {
		want.AltNames = append(want.AltNames, tag)
	}
	if l.record.PodVRF != "" {
		if err := createVRF(l.claim.pod, want.Master, want.VRFTable); err != nil {
			return err
		}
	}
	if err := l.applyPodPlan(index, name); err != nil {
		return fmt.Errorf("set up %s in the pod: %w", want.Name, err)
	}
	l.describePod()
	l.podPlan = nil // it can be large, and is done with
	return nil
}

func (l *lending) await(ctx context.Context) (done bool, err error) {
	c, r := l.claim, l.record
	if !c.reserves() && r.hasLink() {
		if done, err = l.awaitLink(ctx); !done {
			return false, err
		}
		if done, err = l.announcement.await(); !done {
			return false, err
		}
	}
	// A reservation that did not exist comes into being only with a loan that is made.
	if c.previous == nil && c.request.Reservation != (Owner{}) {
		r.Reservation, r.ReservationLabels = c.request.Reservation, r.Labels
	}
	return true, nil
}

// awaitLink waits for what comes before the announcement: a VF's MAC, software RDMA
// devices, and carrier if the Config says so.
func (l *lending) awaitLink(ctx context.Context) (done bool, err error) {
	if !l.announcement.made.IsZero() {
		return true, nil
	}
	if done, err = l.lateMAC.await(ctx, time.Now()); !done {
		return false, err
	}
	if done, err = l.awaitSoftRDMA(); !done {
		return false, err
	}
	return l.awaitCarrier(ctx)
}

func (l *lending) awaitCarrier(ctx context.Context) (bool, error) {
	limit := l.claim.settings.carrierWait
	if limit == 0 {
		return true, nil
	}
	link, err := l.claim.pod.conn.LinkByIndex(l.record.Link.PodIndex)
	switch {
	case err != nil || link.Carrier():
		return err == nil, err
	case time.Since(l.applied) > limit:
		return false, fmt.Errorf("%w after %s", ErrNoCarrier, limit)
	}
	return false, ctx.Err()
}
