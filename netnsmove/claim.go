package netnsmove

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/niclend/niclend/nic"
)

// claim is a request on its way to a loan or a reservation, up to the point where
// it is known to have the NIC to itself.
type claim struct {
	request  Request
	settings settings
	pod      *netns // nil for a reservation

	// These are set by inspect.
	device   nic.Device
	nicID    string
	id       string  // of the request's record
	previous *record // the reservation that the request takes, or its own earlier result
	repeated bool    // previous is that earlier result
}

func (c *claim) reserves() bool { return c.pod == nil }

// acquire is the first step of a transaction that lends or reserves. It ends the loans
// that stand interrupted or abandoned in the way, and returns with the node's lock and
// that of each claim held. It holds none of them while it waits for another, so calls
// that want the same NICs in another order cannot block each other.
func acquire(ctx context.Context, t *transaction, claims []*claim) (failed int, _ error) {
	for ctx.Err() == nil {
		if err := t.lockNode(ctx); err != nil {
			return 0, err
		}
		i, obstacle, err := inspectAll(ctx, t, claims)
		if err == nil && obstacle == "" {
			i, obstacle, err = tryLocks(ctx, t, claims)
		}
		if err != nil || obstacle == "" {
			return i, err
		}
		t.releaseAll()
		_, err = settle(ctx, t, obstacle, nil)
		t.releaseAll()
		if err != nil {
			return i, err
		}
	}
	return 0, ctx.Err()
}

// inspectAll stops at the first claim that is refused, or has to wait until the
// record with the ID obstacle is settled.
func inspectAll(ctx context.Context, t *transaction, claims []*claim) (stopped int, obstacle string, err error) {
	t.records, err = peekAll(t.lender.store)
	if err != nil {
		return 0, "", err
	}
	for i, c := range claims {
		if obstacle, err := c.inspect(ctx, t.host, t.records); err != nil || obstacle != "" {
			return i, obstacle, err
		}
		for _, earlier := range claims[:i] {
			if loan := earlier.loan(); c.excludes(loan) {
				return i, "", &BusyError{Loan: loan}
			}
		}
	}
	return 0, "", nil
}

// tryLocks stops at the first record that is locked, or has changed since it was inspected.
func tryLocks(ctx context.Context, t *transaction, claims []*claim) (stopped int, obstacle string, _ error) {
	for i, c := range claims {
		if locked, err := t.tryLockLoan(ctx, c.id); !locked {
			return i, c.id, err
		}
		now, err := peekRecord(t.lender.store, c.id)
		if err != nil || !sameStanding(now, c.previous) {
			return i, c.id, err
		}
	}
	return 0, "", nil
}

func sameStanding(a, b *record) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Phase == b.Phase && a.Owner == b.Owner && a.Reservation == b.Reservation
}

// inspect finds the NIC and decides whether another loan keeps the claim from it. It
// returns the ID of a record that has to be settled first, if there is one.
func (c *claim) inspect(ctx context.Context, host *netns, records []*record) (obstacle string, _ error) {
	c.previous, c.repeated = nil, false
	if err := c.resolve(ctx, host, records); err != nil {
		return "", err
	}
	for _, r := range records {
		sameOwner := r.Owner == c.request.Owner && r.Phase != PhaseReturning && r.Phase != PhaseDamaged
		if !c.excludes(r.Loan) && !sameOwner {
			continue
		}
		if r.damage != nil {
			return "", r.damage
		}
		switch over, err := isOver(ctx, host, r); {
		case err != nil:
			return "", err
		case over:
			return r.ID, nil
		case !c.excludes(r.Loan):
			return "", &FieldError{Field: "owner", Value: c.request.Owner.String(), Reason: "already holds " + r.ID + "; use another slot"}
		case r.ID != c.id || !c.recognises(r):
			return "", &BusyError{Loan: r.Loan}
		}
		c.previous, c.repeated = r, c.reserves() || r.Phase == PhaseLent
	}
	return "", nil
}

// resolve sets the device and the IDs. It looks at the records too, since a NIC that
// is away, or has come home misnamed, no longer answers to its selector.
func (c *claim) resolve(ctx context.Context, host *netns, records []*record) error {
	selector := c.request.Device
	device, err := host.find(ctx, selector)
	if err != nil && !errors.Is(err, nic.ErrNotFound) {
		return err
	}
	c.device, c.nicID = device, device.ID
	for _, r := range records {
		if r.Child != nil || r.Phase == PhaseReserved {
			continue
		}
		selected := selector.Matches(r.Device) || selector.Matches(nic.Device{ID: r.ID, Name: r.ID})
		// A request that is repeated means the NIC that it got, even if another has taken that one's name.
		isOwn := r.Phase == PhaseLent && (r.Owner == c.request.Owner || c.reserves() && r.Reservation == c.request.Owner)
		isAway, isMisnamed := err != nil, slices.Contains(device.AltNames, r.Link.Tag)
		if selected && (isAway || isOwn) || isMisnamed {
			c.nicID = r.ID
			break
		}
	}
	if c.nicID == "" {
		return err
	}
	c.id = c.nicID
	if c.settings.child != nil {
		holder := cmp.Or(c.reserver(), c.request.Owner)
		c.id = fmt.Sprintf("%s+%.6x", c.nicID, sha256.Sum256([]byte(holder.String())))
	}
	return nil
}

// reserver is the owner whose reservation the claim may use.
func (c *claim) reserver() Owner {
	if c.reserves() {
		return c.request.Owner
	}
	return c.request.Reservation
}

// excludes reports whether the claim and a loan cannot both stand. A NIC that moves
// excludes all loans of it, and a child only those that move it.
func (c *claim) excludes(other Loan) bool {
	if other.ID == c.id || other.ID == c.nicID {
		return true
	}
	return c.settings.child == nil && other.Child != nil && other.Device.ID == c.nicID
}

// recognises reports whether r is the claim's reservation or its own earlier result.
func (c *claim) recognises(r *record) bool {
	// A reservation whose child has been lent and deleted can have another kind next.
	childStands := r.Phase != PhaseReserved || r.hasLink() || c.reserves()
	switch {
	case childStands && value(r.Child) != value(c.settings.child):
		return false
	case c.reserves() || r.Phase == PhaseReserved:
		return r.Owner == c.reserver() || r.hasReservation() && r.Reservation == c.reserver()
	}
	was, is := r.Config.parsed(), c.request.Config.parsed()
	was.leavesRDMA = is.leavesRDMA // the first release had no such setting
	return r.Owner == c.request.Owner && r.NetnsID == c.pod.id && reflect.DeepEqual(was, is)
}

// loan returns what is known of the claim's loan before it is planned.
func (c *claim) loan() Loan {
	return Loan{ID: c.id, Owner: c.request.Owner, Labels: c.request.Labels, Device: c.device, Child: c.settings.child}
}
