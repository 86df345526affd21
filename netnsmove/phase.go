package netnsmove

import (
	"fmt"
	"slices"
	"time"
)

// Phase is how far a loan has come.
type Phase string

// The phases of a loan. Later releases may add more.
const (
	PhaseReserved  Phase = "reserved"  // set aside, still on the host
	PhaseLending   Phase = "lending"   // on its way into the pod, or interrupted
	PhaseLent      Phase = "lent"      // in the pod and configured
	PhaseReturning Phase = "returning" // on its way back; see Loan.Unfinished
	PhaseDamaged   Phase = "damaged"   // the record cannot be understood; see Loan.Unfinished

	phaseFree Phase = "" // the NIC has no record
)

// A verb is what a transaction does to a loan.
type verb string

const (
	verbReserve      verb = "reserve"
	verbLend         verb = "lend"
	verbAddress      verb = "set the addressing of" // SetAddressing
	verbAdopt        verb = "adopt"                 // Recall and a late handover, before they return the NIC
	verbReturn       verb = "return"
	verbKeepReserved verb = "return to its reservation" // for a loan that was made under one
)

// A transition takes a loan from one phase to the next. The record is written in
// the phase during before the kernel is changed, and in the phase after once all is done.
type transition struct {
	verb                verb
	from, during, after Phase
}

// transitions is every way from one phase to another. A crash or a failure leaves a loan
// in the phase during. If that is lending or returning, the next call that meets the
// record returns the NIC: an interrupted loan is always undone, never completed.
//
// PhaseDamaged is never written. It is how a record is shown that cannot be
// understood, and only Forget, which drops a record in any phase, leads out of it.
func transitions() []transition {
	return []transition{
		{verbReserve, phaseFree, PhaseReserved, PhaseReserved},

		{verbLend, phaseFree, PhaseLending, PhaseLent},
		{verbLend, PhaseReserved, PhaseLending, PhaseLent},

		{verbAddress, PhaseLent, PhaseLent, PhaseLent},

		{verbAdopt, phaseFree, PhaseReturning, PhaseReturning},
		{verbAdopt, PhaseReserved, PhaseReturning, PhaseReturning},

		{verbReturn, PhaseReserved, PhaseReserved, phaseFree},
		{verbReturn, PhaseLending, PhaseReturning, phaseFree},
		{verbReturn, PhaseLent, PhaseReturning, phaseFree},
		{verbReturn, PhaseReturning, PhaseReturning, phaseFree},

		{verbKeepReserved, PhaseLending, PhaseReturning, PhaseReserved},
		{verbKeepReserved, PhaseLent, PhaseReturning, PhaseReserved},
		{verbKeepReserved, PhaseReturning, PhaseReturning, PhaseReserved},
	}
}

func transitionOf(v verb, from Phase) (transition, error) {
	for _, t := range transitions() {
		if t.verb == v && t.from == from {
			return t, nil
		}
	}
	return transition{}, fmt.Errorf("cannot %s a NIC that is in phase %q", v, from)
}

// ends reports whether the verb brings a NIC home.
func (v verb) ends() bool { return v == verbReturn || v == verbKeepReserved }

// isRecorded reports whether a sound record can be in the phase.
func (p Phase) isRecorded() bool {
	return slices.ContainsFunc(transitions(), func(t transition) bool { return t.during == p || t.after == p }) && p != phaseFree
}

// isInterrupted reports whether a loan in the phase was cut short, given that nobody holds its lock.
func (p Phase) isInterrupted() bool { return p == PhaseLending || p == PhaseReturning }

// enter puts the record in a phase. A NIC that falls back to its reservation keeps nothing of the loan.
func (r *record) enter(phase Phase) {
	if phase == r.Phase {
		return
	}
	if phase == PhaseReserved && r.Phase == PhaseReturning {
		reservation := Loan{ID: r.ID, Owner: r.Reservation, Labels: r.ReservationLabels, Device: r.Device, Child: r.Child}
		*r = record{Loan: reservation, HostNetnsID: r.HostNetnsID}
	}
	r.Phase, r.Since, r.Unfinished = phase, time.Now().UTC(), nil
}
