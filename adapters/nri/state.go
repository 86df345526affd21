package nri

import (
	"slices"
	"sync/atomic"
)

// state is where a sandbox stands with its profiles.
type state int32

const (
	pending state = iota // it has never had them all, so its containers cannot start
	behind               // it has had them all, and keeps the last good ones while something is left to do
	settled              // its last update left nothing to do
	stopped
)

// An event is something that happens to a sandbox.
type event int

const (
	admitted   event = iota // it has all its profiles, or has none, or its record says that it had them
	caughtUp                // an update has left nothing to do
	fellBehind              // an update has failed or waits for an interface, or the pod's IPs have changed
	ended
)

// next returns the state that follows an event. One that has no row changes nothing.
func (s state) next(e event) state {
	for _, t := range []struct {
		event event
		from  []state
		to    state
	}{
		{admitted, []state{pending}, behind},
		{caughtUp, []state{behind}, settled},
		{fellBehind, []state{settled}, behind},
		{ended, []state{pending, behind, settled}, stopped},
	} {
		if t.event == e && slices.Contains(t.from, s) {
			return t.to
		}
	}
	return s
}

// standing holds a state that NRI requests and updates share. Its zero value is pending.
type standing struct{ value atomic.Int32 }

func (s *standing) is(states ...state) bool { return slices.Contains(states, state(s.value.Load())) }

func (s *standing) isAdmitted() bool { return s.is(behind, settled) }

func (s *standing) advance(e event) {
	for old := s.value.Load(); !s.value.CompareAndSwap(old, int32(state(old).next(e))); {
		old = s.value.Load()
	}
}
