package netnsmove

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/ipstate"
)

// record is all that is needed to end a loan. Its JSON is the "detail" of an
// ipstate.Record, and every later release must be able to read it.
type record struct {
	Loan
	Config Config `json:"config,omitzero"`
	// ReservationLabels come back with the reservation when the loan ends.
	ReservationLabels Labels       `json:"reservationLabels,omitzero"`
	HostNetnsID       namespace.ID `json:"hostNetnsID"`
	NetnsID           namespace.ID `json:"netnsID,omitzero"`
	Link              identity     `json:"link,omitzero"`
	// PodRules are to be removed from a pod that outlives the loan.
	PodRules []ipstate.Rule `json:"podRules,omitempty"`
	// HostVF and HostRDMA are set if the loan changes them, to what the host had.
	HostVF   *vfSettings `json:"hostVF,omitempty"`
	HostRDMA *rdmaDevice `json:"hostRDMA,omitempty"`

	// RestoredIndex is the index of the link once all but Unfinished has been
	// restored on it. What differs otherwise from then on is the administrator's doing.
	RestoredIndex int `json:"restoredIndex,omitempty"`
	// Entangled says that the NIC's routes involve other NICs, whose loans then need its state.
	Entangled bool `json:"entangled,omitempty"`

	state  *ipstate.State // nil unless a NIC moves, and in a record that was only peeked at
	damage error
	notes  []string // what a return had to leave out
}

func (r *record) enter(phase Phase) { r.Phase, r.Since, r.Unfinished = phase, time.Now().UTC(), nil }

// belongsTo reports whether the loan, or the reservation under it, is the owner's.
func (r *record) belongsTo(owner Owner) bool { return r.Owner == owner || r.Reservation == owner }

func (r *record) movesNIC() bool { return r.Child == nil && r.Link != identity{} }

// partial reports whether the host's state has yet to be completed.
func (r *record) partial() bool { return r.state != nil && r.state.Partial }

func (l *Lender) write(r *record) error {
	detail, err := json.Marshal(r)
	if err == nil {
		err = l.store.Write(ipstate.Record{Key: r.ID, Holder: r.Owner.String(), Detail: detail, State: r.state})
	}
	if err != nil {
		return fmt.Errorf("record the loan: %w", err)
	}
	return nil
}

// read returns nil if there is no record, and a damaged one as PhaseDamaged.
func (l *Lender) read(id string) (*record, error) { return load(id, l.store.Read, true) }

// peek is like read without the host's state, so its result must not be written.
func (l *Lender) peek(id string) (*record, error) { return load(id, l.store.Peek, false) }

func load(id string, from func(string) (ipstate.Record, error), whole bool) (*record, error) {
	stored, err := from(id)
	r := &record{state: stored.State}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err == nil:
		if err = r.decode(stored, whole); err == nil {
			return r, nil
		}
		err = fmt.Errorf("%s: %w: %w", id, ipstate.ErrDamaged, err)
	case !errors.Is(err, ipstate.ErrDamaged) && !errors.Is(err, ipstate.ErrNewerFormat):
		return nil, err
	}
	r = &record{damage: err, Loan: Loan{ID: id, Phase: PhaseDamaged, Unfinished: []string{err.Error()}}}
	r.Owner.ID, r.Owner.Slot, _ = strings.Cut(stored.Holder, "/")
	return r, nil
}

func (r *record) decode(stored ipstate.Record, whole bool) error {
	if err := json.Unmarshal(stored.Detail, r); err != nil {
		return err
	}
	switch {
	case r.ID != stored.Key || r.Owner.ID == "":
		return errors.New("its ID or owner is missing or wrong")
	case !slices.Contains([]Phase{PhaseReserved, PhaseLending, PhaseLent, PhaseReturning}, r.Phase):
		return fmt.Errorf("unknown phase %q", r.Phase)
	case whole && r.state == nil && r.movesNIC():
		return errors.New("the host's state is missing")
	}
	return nil
}

// records peeks at every record.
func (l *Lender) records() (all []*record, _ error) {
	ids, err := l.store.Keys()
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if id == probeKey {
			continue
		}
		r, err := l.peek(id)
		if err != nil {
			return nil, err
		}
		if r != nil {
			all = append(all, r)
		}
	}
	return all, nil
}
