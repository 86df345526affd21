package netnsmove

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// job is one request on its way to a loan or a reservation.
type job struct {
	*call
	req      Request
	settings settings
	pod      *place // nil for a reservation
	turn     *turn

	prefetched *ipstate.Prefetched
	undoErr    error // why a loan that failed could not be undone

	// These are set by inspect.
	device   nic.Device
	id       string    // of the request's record
	records  []*record // all of them
	previous *record   // the reservation that the request takes, or its own earlier result
	repeated bool      // previous is that earlier result
}

func (l *Lender) newJob(req Request, intoPod bool) (*job, error) {
	s, err := req.parse()
	if err != nil {
		return nil, err
	}
	c, err := l.begin()
	if err != nil {
		return nil, err
	}
	j := &job{call: c, req: req, settings: s, turn: newTurns([]Request{req}, func(int) {})[0]}
	if intoPod {
		if j.pod, err = c.openPod(req.Netns); err != nil {
			c.end()
			return nil, err
		}
	}
	return j, nil
}

func (j *job) end() {
	j.pod.close()
	j.call.end()
}

// reserver is the owner whose reservation the job may use.
func (j *job) reserver() Owner {
	if j.pod == nil {
		return j.req.Owner
	}
	return j.req.Reservation
}

// claim ends whatever earlier loans stand unfinished or abandoned in the job's
// way, and returns with the NIC's lock and the shared lock held.
func (j *job) claim(ctx context.Context) (unlock, unlockShared func(), _ error) {
	expired, cancel := context.WithCancel(ctx)
	cancel()
	for early := j.turn.before != nil; ctx.Err() == nil; early = false {
		unlockShared, err := j.turn.shared.lock(ctx, j.store)
		if err != nil {
			return nil, nil, err
		}
		if j.records, j.prefetched = nil, nil; early {
			// The NIC before this one is moving. Under the shared lock no loan is made meanwhile.
			j.records, _ = j.Lender.records() // inspect reports an error
			j.turn.prefetch(j.home.ip, j.records)
			j.prefetched = j.turn.prefetched
			j.turn.await(left)
		}
		obstacle, err := j.inspect(ctx)
		if err == nil && obstacle == "" {
			// The NIC's lock ranks first, so it may only be tried here.
			if unlock, err = j.store.Lock(expired, j.id); errors.Is(err, context.Canceled) {
				obstacle, err = j.id, nil
			} else if err == nil && j.unchanged() {
				return unlock, unlockShared, nil
			} else if err == nil {
				unlock()
			}
		}
		unlockShared()
		if err == nil && obstacle != "" {
			_, err = j.settle(ctx, obstacle, nil)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, ctx.Err()
}

// unchanged reports whether the job's record is still as inspect saw it.
func (j *job) unchanged() bool {
	now, err := j.peek(j.id)
	if now == nil || j.previous == nil {
		return err == nil && now == j.previous
	}
	return now.Phase == j.previous.Phase && now.Owner == j.previous.Owner && now.Reservation == j.previous.Reservation
}

// inspect finds the NIC and decides whether the job may have it. It returns the
// ID of a record that has to be settled first, if there is one.
func (j *job) inspect(ctx context.Context) (obstacle string, err error) {
	j.previous, j.repeated = nil, false
	var (
		wg         sync.WaitGroup
		recordsErr error
	)
	if j.records == nil {
		wg.Go(func() { j.records, recordsErr = j.Lender.records() })
	}
	j.device, err = nic.Find(ctx, j.req.Device, j.nicOptions(j.home))
	if wg.Wait(); recordsErr != nil {
		return "", recordsErr
	}
	nicID, err := j.nicID(err)
	if err != nil {
		return "", err
	}
	j.id = nicID
	if j.req.Child != nil {
		holder := j.reserver()
		if holder == (Owner{}) {
			holder = j.req.Owner
		}
		j.id = fmt.Sprintf("%s+%.6x", nicID, sha256.Sum256([]byte(holder.String())))
	}
	for _, r := range j.records {
		// A NIC that moves excludes all loans of it, and a child only those that move it.
		inTheWay := r.ID == j.id || r.ID == nicID || j.req.Child == nil && r.Child != nil && r.Device.ID == nicID
		sameOwner := r.Owner == j.req.Owner && (r.Phase == PhaseLent || r.Phase == PhaseReserved)
		if j.turn.leftOver(r) {
			return r.ID, nil
		}
		if !inTheWay && !sameOwner {
			continue
		}
		if r.damage != nil {
			return "", r.damage
		}
		switch over, err := j.isOver(ctx, r); {
		case err != nil:
			return "", err
		case over:
			return r.ID, nil
		case !inTheWay:
			return "", &FieldError{Field: "owner", Value: j.req.Owner.String(), Reason: "already holds " + r.ID + "; use another slot"}
		case r.ID != j.id || !j.recognises(r):
			return "", &BusyError{Loan: r.Loan}
		}
		j.previous, j.repeated = r, j.pod == nil || r.Phase == PhaseLent
	}
	if j.repeated {
		return "", nil
	}
	return "", j.permitted()
}

// recognises reports whether r is the job's reservation or its own earlier result.
func (j *job) recognises(r *record) bool {
	if j.pod == nil || r.Phase == PhaseReserved {
		return r.Owner == j.reserver() || r.Reservation == j.reserver() && r.Reservation != Owner{}
	}
	var c checker
	return r.Owner == j.req.Owner && r.NetnsID == j.pod.id && reflect.DeepEqual(c.config(r.Config), j.settings)
}

// nicID looks at the records as well as the result of nic.Find, since a NIC that is
// away, or has come home misnamed, no longer answers to its selector.
func (j *job) nicID(err error) (string, error) {
	if err != nil && !errors.Is(err, nic.ErrNotFound) {
		return "", err
	}
	for _, r := range j.records {
		if r.Child != nil {
			continue
		}
		if err == nil && r.Link.Tag != "" && slices.Contains(j.device.AltNames, r.Link.Tag) ||
			err != nil && r.Phase != PhaseReserved && (j.req.Device.Matches(r.Device) || j.req.Device.Matches(nic.Device{ID: r.ID, Name: r.ID})) {
			return r.ID, nil
		}
	}
	return j.device.ID, err
}

func (j *job) permitted() error {
	d := j.device
	switch {
	case j.req.Child != nil && d.Index != 0:
		return nil // the NIC stays where it is
	case d.Unavailable != "":
		return fmt.Errorf("%w: %s", ErrUnavailable, d.Unavailable)
	case j.req.Child != nil:
		return fmt.Errorf("%w: %s has no link to share", ErrUnavailable, d.ID)
	case d.Protected != "" && !j.req.AllowProtected:
		return fmt.Errorf("%w: %s", ErrProtected, d.Protected)
	}
	return nil
}
