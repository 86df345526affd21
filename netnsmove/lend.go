package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/ipstate"
)

// Lend moves a NIC into a namespace and sets it up there. It does all of that or
// nothing: after an error, also when ctx ends, the host is put back, and if even
// that cannot be finished the error says so and the record stays.
//
// An earlier loan of the NIC that was interrupted, or whose namespace is gone, is
// returned first. Repeating a request gives the same loan.
func (l *Lender) Lend(ctx context.Context, req Request) (Loan, error) {
	return l.run(req, "lend", true, func(j *job) (*record, error) {
		r, err := j.lend(ctx)
		return r, withUndoError(err, j.undoErr)
	})
}

// Plan returns the loan that Lend would make now, in PhaseLending, or the error
// that would stop it. It changes nothing. Where Lend would first repair the NIC,
// the error matches ErrUnfinished.
func (l *Lender) Plan(ctx context.Context, req Request) (Loan, error) {
	return l.run(req, "plan a loan of", true, func(j *job) (*record, error) {
		obstacle, err := j.inspect(ctx)
		switch {
		case err != nil || j.repeated:
			return j.previous, err
		case obstacle != "":
			return nil, fmt.Errorf("%w: the earlier loan of %s has to be repaired first", ErrUnfinished, obstacle)
		}
		r, _, err := j.draft(ctx, true)
		return r, err
	})
}

// Reserve sets a NIC aside for req.Owner before its namespace exists, and checks
// req.Config against it. A Child is created now, down and on the host. req.Netns
// and req.Reservation are not used.
//
// Only a Lend that names req.Owner as its Reservation can take the NIC. When
// that loan is returned the reservation stands again, until its own owner is
// returned. Reserve can be repeated, also while the NIC is out.
func (l *Lender) Reserve(ctx context.Context, req Request) (Loan, error) {
	req.Reservation = Owner{}
	return l.run(req, "reserve", false, func(j *job) (*record, error) {
		unlock, unlockShared, err := j.claim(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
		defer unlockShared()
		if j.repeated {
			return j.previous, nil
		}
		return j.reserve(ctx)
	})
}

func (l *Lender) run(req Request, verb string, intoPod bool, do func(*job) (*record, error)) (Loan, error) {
	j, err := l.newJob(req, intoPod)
	if err != nil {
		return Loan{}, err
	}
	defer j.end()
	r, err := do(j)
	if err != nil {
		return Loan{}, fmt.Errorf("%s %s: %w", verb, cmp.Or(j.device.Name, j.id, req.Device.String()), err)
	}
	return r.Loan, nil
}

func (j *job) reserve(ctx context.Context) (*record, error) {
	r := j.newRecord(PhaseReserved)
	if _, err := j.checkAgainstNIC(ctx, r); err != nil {
		return nil, err
	}
	r.HostVF = nil // nothing is changed until the loan
	if err := j.write(r); err != nil || r.Child == nil {
		return r, err
	}
	if _, err := j.createChild(r, j.home); err != nil {
		return nil, errors.Join(err, j.store.Remove(r.ID))
	}
	return r, nil
}

func (j *job) newRecord(phase Phase) *record {
	r := &record{HostNetnsID: j.home.id, Loan: Loan{
		ID: j.id, Owner: j.req.Owner, Reservation: j.req.Reservation, Labels: j.req.Labels, Device: j.device,
	}}
	r.enter(phase)
	if j.req.Child != nil {
		var c checker
		child := c.child(*j.req.Child)
		r.Child, r.Link = &child, identity{Tag: newTag(), Kind: child.Kind}
	}
	if r.Reservation != (Owner{}) {
		r.ReservationLabels = r.Labels
	}
	if p := j.previous; p != nil {
		if r.ReservationLabels = p.Labels; p.Link.Tag != "" && r.Child != nil {
			r.Link.Tag = p.Link.Tag
		}
	}
	return r
}

// checkAgainstNIC refuses a Config that this NIC cannot take, before anything
// changes. It returns the NIC's link, if it has one.
func (j *job) checkAgainstNIC(ctx context.Context, r *record) (link rtnl.Link, err error) {
	if r.HostVF, err = j.readVF(ctx, j.device, j.settings.vf); err != nil || j.device.Userspace != nil {
		return link, err
	}
	if link, err = j.home.nl.LinkByIndex(j.device.Index); err != nil {
		return link, err
	}
	var c checker
	least, most := rtnl.U32(link.Attrs.Get(unix.IFLA_MIN_MTU)), rtnl.U32(link.Attrs.Get(unix.IFLA_MAX_MTU))
	if r.Child != nil {
		most = uint32(link.MTU)
	}
	c.number("mtu", int(j.settings.link.MTU), int(least), int(cmp.Or(most, 65535)))
	if mac := j.settings.link.MAC; mac != "" && len(mac) != len(link.MAC.String()) {
		c.fail("mac", mac, fmt.Sprintf("this NIC's addresses have %d bytes", len(link.MAC)))
	}
	if r.Child == nil { // a child has features of its own
		j.settings.ethtool, err = resolveEthtool(j.home, link.Index, j.settings.ethtool)
	}
	return link, errors.Join(c.err(), err)
}

// draft captures the NIC and works out the loan, and changes nothing. There is
// no plan for a device without a link.
func (j *job) draft(ctx context.Context, dryRun bool) (*record, *plan, error) {
	r := j.newRecord(PhaseLending)
	r.Config, r.Netns, r.NetnsID = j.req.Config, lastingPath(j.req.Netns), j.pod.id
	link, err := j.checkAgainstNIC(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	name := cmp.Or(j.settings.link.Name, link.Name)
	if j.device.Userspace != nil {
		r.Interface.Name = name
		return r, nil, nil
	}
	if j.pod.has(name, 0) {
		return nil, nil, fmt.Errorf("%w: the pod already has an interface %s", ErrNameTaken, name)
	}
	host := &ipstate.State{Link: ipstate.Link{MTU: uint32(link.MTU)}}
	if r.Child == nil {
		if host, err = j.capture(link.Name, dryRun); err != nil {
			return nil, nil, err
		}
		host.Detached = true
		r.state, r.Link = host, identify(link, j.device)
	}
	j.turn.await(arrived)
	p, err := j.planPod(host, name)
	if err != nil {
		return nil, nil, err
	}
	if r.state != nil {
		if err := j.inherit(r, j.records); err != nil {
			return nil, nil, err
		}
	}
	r.Interface, r.PodRules, r.Warnings = p.describe(), p.rules, p.warnings
	r.warnOfUncaptured(host.Uncaptured)
	if j.device.Protected != "" && r.Child == nil {
		r.Warnings = append(r.Warnings, "lent although protected, and what rests on it is not restored: "+j.device.Protected)
	}
	return r, p, j.planRDMA(r)
}

func (j *job) lend(ctx context.Context) (*record, error) {
	unlock, unlockShared, err := j.claim(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer unlockShared()
	if j.repeated {
		return j.previous, nil
	}
	r, p, err := j.draft(ctx, false)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	if err := j.write(r); err != nil {
		return nil, err
	}
	err = j.setVF(ctx, r.Device, j.settings.vf)
	if err == nil && p != nil {
		err = j.moveIn(r, p)
	}
	if err == nil {
		err = j.completeCapture(r, j.write)
	}
	unlockShared()
	j.turn.pass(arrived, err)
	if err == nil && p != nil {
		err = j.bringOnline(ctx, r)
	}
	if err == nil {
		err = j.conclude(ctx, r)
	}
	if err != nil {
		j.turn.abort()
		j.turn.reach(recorded)
		j.undoErr = j.giveBack(context.WithoutCancel(ctx), r)
		return nil, err
	}
	return r, nil
}

// conclude records a loan as made, unless one before it in the same call has failed.
func (j *job) conclude(ctx context.Context, r *record) error {
	j.turn.yield()
	if j.turn.await(recorded); j.turn.before != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	r.enter(PhaseLent)
	return j.write(r)
}

// withUndoError adds undoErr as text, so that the result matches the cause alone.
func withUndoError(err, undoErr error) error {
	if undoErr == nil {
		return err
	}
	return fmt.Errorf("%w; and while undoing the loan: %s", err, undoErr.Error())
}

func (j *job) moveIn(r *record, p *plan) error {
	link, err := j.deliver(r, p.state.Link)
	if err != nil {
		return err
	}
	if !r.partial() {
		j.turn.reach(left)
	}
	r.Link.PodIndex = link.Index
	if r.Child != nil {
		fresh, err := j.pod.ip.Capture(link.Name)
		if err != nil {
			return err
		}
		p.state.Link = j.podLink(fresh.Link, p.state.Link.Name)
		if p.state.Ethtool, err = resolveEthtool(j.pod, link.Index, j.settings.ethtool); err != nil {
			return err
		}
	}
	if r.Link.Tag != "" && !slices.Contains(p.state.Link.AltNames, r.Link.Tag) {
		p.state.Link.AltNames = append(p.state.Link.AltNames, r.Link.Tag)
	}
	if err := p.apply(j.pod, link.Name); err != nil {
		return fmt.Errorf("set up %s in the pod: %w", p.state.Link.Name, err)
	}
	r.Interface, r.Warnings = p.describe(), append(r.Warnings, p.skipped...)
	return nil
}

// deliver gets the loan's link into the pod.
func (j *job) deliver(r *record, as ipstate.Link) (rtnl.Link, error) {
	if r.Child != nil {
		link, found := r.Link.in(j.home, 0)
		if !found {
			return j.createChild(r, j.pod)
		}
		return move(j.home, link, j.pod, as, 0, r.Link.Tag)
	}
	link, err := j.home.nl.LinkByIndex(r.Link.HostIndex)
	if err != nil {
		return link, err
	}
	if err := r.Link.mark(j.home, link); err != nil {
		return link, err
	}
	if err := j.home.ip.Detach(r.state); err != nil {
		return link, err
	}
	if err := j.moveRDMAIn(r); err != nil {
		return link, err
	}
	if !r.partial() { // or else its record has yet to change
		j.turn.reach(moving)
	}
	return move(j.home, link, j.pod, as, 0, r.Link.Tag)
}

// bringOnline does the part of a loan that may wait.
func (j *job) bringOnline(ctx context.Context, r *record) error {
	if err := j.awaitCarrier(ctx, r.Link.PodIndex); err != nil {
		return err
	}
	if len(r.Interface.Addresses) > 0 {
		if err := j.pod.ip.Announce(r.Interface.Name); err != nil {
			return err
		}
	}
	return j.describeRDMA(ctx, r)
}

func (j *job) awaitCarrier(ctx context.Context, index int) error {
	if j.settings.carrierWait == 0 {
		return nil
	}
	for deadline := time.Now().Add(j.settings.carrierWait); ; {
		if link, err := j.pod.nl.LinkByIndex(index); err != nil || link.Carrier() {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w after %s", ErrNoCarrier, j.settings.carrierWait)
		}
		if !wait.For(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
}
