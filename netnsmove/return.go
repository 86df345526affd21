package netnsmove

import (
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

// Return ends the owner's loan or reservation and restores the host. It finds
// the NIC wherever it is, and does not need the pod's namespace. It can be
// repeated, and does nothing for an owner who holds nothing. A NIC that no
// longer exists counts as returned.
//
// It waits for at most Options.ReturnWait, or until ctx ends; a step that has
// begun is completed. An error that matches ErrUnfinished need not hold up a
// teardown: the record keeps what is left. Any other error is worth a retry.
func (l *Lender) Return(ctx context.Context, owner Owner) error {
	if err := owner.validate(); err != nil {
		return err
	}
	records, err := l.records()
	if records = slices.DeleteFunc(records, func(r *record) bool { return !r.belongsTo(owner) }); len(records) == 0 {
		return err
	}
	c, err := l.begin()
	if err != nil {
		return err
	}
	defer c.end()
	var errs []error
	for _, r := range records {
		errs = append(errs, c.withRecord(ctx, r.ID, func(r *record) error {
			if !r.belongsTo(owner) {
				return nil
			}
			if r.Reservation == owner {
				r.Reservation = Owner{}
			}
			return c.giveBack(ctx, r)
		}))
	}
	return errors.Join(errs...)
}

// withRecord locks a NIC and calls fn with its record, if it has a sound one.
func (c *call) withRecord(ctx context.Context, id string, fn func(*record) error) error {
	unlock, err := c.store.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	switch r, err := c.read(id); {
	case err != nil:
		return err
	case r == nil:
		return c.store.Remove(id) // one from an earlier boot
	case r.damage != nil:
		return r.damage
	default:
		return fn(r)
	}
}

// giveBack ends a loan whose lock the caller holds.
func (c *call) giveBack(ctx context.Context, r *record) error {
	if r.HostNetnsID != c.home.id {
		return errOtherHost(r)
	}
	if r.Phase != PhaseReserved {
		if r.Phase != PhaseReturning {
			r.enter(PhaseReturning)
		}
		// If this attempt is killed, the next must not take what it left for others' changes.
		started := *r
		started.RestoredIndex = 0
		c.noteProgress(&started)
	}
	// The kernel takes up to a tenth of a second to send a NIC home.
	const usualTrip = 250 * time.Millisecond
	start := time.Now()
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, 100*time.Millisecond) {
		last := time.Since(start) >= c.wait || ctx.Err() != nil
		err := c.tryReturn(context.WithoutCancel(ctx), r, !last && time.Since(start) < usualTrip)
		var left *ipstate.IncompleteError
		switch {
		case err == nil:
			for _, note := range r.notes {
				c.log.Warn(note, "nic", r.ID)
			}
			return c.close(r)
		case !errors.As(err, &left):
			r.Unfinished, r.RestoredIndex = []string{err.Error()}, 0
		default:
			r.Unfinished, err = left.Missing, fmt.Errorf("%w: %w", ErrUnfinished, left)
			if left.Waiting && !last {
				wait.For(ctx, delay)
				continue
			}
		}
		return errors.Join(fmt.Errorf("return %s: %w", r.ID, err), c.write(r))
	}
}

// noteProgress writes the record if it can. A return can do with the old one, so
// a full disk does not keep the NIC away.
func (c *call) noteProgress(r *record) {
	if err := c.write(r); err != nil {
		c.log.Warn("cannot note the progress of a return", "nic", r.ID, "error", err)
	}
}

func errOtherHost(r *record) error {
	return fmt.Errorf("%s was lent from another network namespace than this process runs in", r.ID)
}

// close removes the record of a NIC that is back, or makes it a reservation again.
func (c *call) close(r *record) error {
	if r.Reservation == (Owner{}) {
		return c.store.Remove(r.ID)
	}
	reserved := &record{HostNetnsID: r.HostNetnsID, Loan: Loan{
		ID: r.ID, Owner: r.Reservation, Labels: r.ReservationLabels, Device: r.Device, Child: r.Child,
	}}
	reserved.enter(PhaseReserved)
	return c.write(reserved)
}

// tryReturn does all that can be done now. What has to wait, or cannot be done,
// is in an *ipstate.IncompleteError.
func (c *call) tryReturn(ctx context.Context, r *record, quick bool) error {
	w, err := c.locate(ctx, r, quick)
	defer w.close()
	if err != nil {
		return err
	}
	// Bounded only so that a stopped process cannot hang every teardown on the node.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	unlock, err := c.store.LockShared(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	// No part may keep the others from being tried.
	left := &ipstate.IncompleteError{}
	var failures []error
	for _, err := range []error{
		c.completeCutShort(r),
		c.cleanPod(r, w.pod),
		c.setVF(ctx, r.Device, r.HostVF),
		c.returnLink(r, w),
		c.returnRDMA(ctx, r, w, quick),
	} {
		if part := (*ipstate.IncompleteError)(nil); errors.As(err, &part) {
			left.Missing, left.Waiting = append(left.Missing, part.Missing...), left.Waiting || part.Waiting
		} else if err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) == 0 && len(left.Missing) > 0 {
		return left
	}
	return errors.Join(failures...)
}

func waitingFor(what string) error {
	return &ipstate.IncompleteError{Missing: []string{what}, Waiting: true}
}

func (c *call) returnLink(r *record, w whereabouts) error {
	switch {
	case w.gone:
		if r.state != nil {
			r.notes = []string{"the NIC no longer exists, and counts as returned"}
		}
		return nil
	case w.at == nil:
		return waitingFor("the NIC has not come home: something holds its namespace, or it has no driver")
	case r.Child != nil:
		if err := w.at.nl.DeleteLink(w.link.Index); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete %s: %w", w.link.Name, err)
		}
		return nil
	}
	want := *r.state
	if r.Link.Tag != "" {
		want.Link.AltNames = append(slices.Clone(want.Link.AltNames), r.Link.Tag)
	}
	var left, skipped []string
	if w.at == c.home && w.link.Index == r.RestoredIndex {
		left = r.Unfinished
	}
	r.RestoredIndex = 0
	link, err := c.fetch(r, w, want.Link)
	if err == nil {
		skipped, err = c.home.ip.Resume(link.Name, &want, left)
	}
	if incomplete := (*ipstate.IncompleteError)(nil); err == nil || errors.As(err, &incomplete) {
		r.RestoredIndex = link.Index
	}
	r.notes = nil
	for _, item := range skipped {
		r.notes = append(r.notes, "not restored: "+item)
	}
	if errors.Is(err, unix.ENODEV) { // it moved or vanished under our hands: look again
		return waitingFor(err.Error())
	}
	if err != nil {
		return err
	}
	// Announcing borrows two sysctls, which only a full state could mend after a crash.
	if len(want.Addresses) > 0 && len(want.Sysctls) > 0 {
		if err := c.announce(link.Index); err != nil {
			return err
		}
	}
	if r.Link.Tag != "" {
		return c.home.nl.DeleteAltName(link.Index, r.Link.Tag)
	}
	return nil
}

func (c *call) announce(index int) error {
	link, err := c.home.nl.LinkByIndex(index)
	if err != nil {
		return err
	}
	return c.home.ip.Announce(link.Name)
}

// fetch brings the link home, under its own name if that can be had.
func (c *call) fetch(r *record, w whereabouts, as ipstate.Link) (rtnl.Link, error) {
	if err := r.Link.mark(w.at, w.link); err != nil {
		return w.link, err
	}
	if w.at == c.home {
		c.freeName(as.Name, w.link.Index)
		return w.link, nil
	}
	if err := deleteChildren(w.at, w.link); err != nil {
		return w.link, err
	}
	if !c.freeName(as.Name, 0) {
		as.Name = spareName(newTag())
	}
	return move(w.at, w.link, c.home, as, r.Link.HostIndex, r.Link.Tag)
}

// freeName reports whether a name is free on the host for the link with the given
// index. If another lent NIC came home under it, that one is renamed: two NICs
// with each other's names would wait for ever.
func (c *call) freeName(name string, index int) bool {
	holder, err := c.home.nl.LinkByName(name)
	if err != nil || holder.Index == index {
		return true
	}
	records, _ := c.records()
	stray := slices.ContainsFunc(records, func(r *record) bool {
		return r.movesNIC() && r.Device.Name != name && r.Link.could(holder) &&
			(r.Link.BusDevice != "" || slices.Contains(holder.AltNames, r.Link.Tag))
	})
	switch {
	case !stray:
		return false
	case holder.Name != name:
		return c.home.nl.DeleteAltName(holder.Index, name) == nil
	}
	return c.home.nl.SetLink(holder.Index, rtnl.Attrs{}.PutString(unix.IFLA_IFNAME, spareName(newTag()))) == nil
}
