package claim

import (
	"testing"

	"github.com/niclend/niclend/adapters/internal/cdi"
)

func allStates() []State {
	return []State{Absent, Unprepared, Renewing, Prepared, Attaching, Attached, Reattaching}
}

func TestEveryEventInEveryState(t *testing.T) {
	const no State = "refused"
	for e, want := range map[event][7]State{ // in the order of allStates
		prepareBegan:   {Unprepared, no, no, no, no, no, no},
		renewalBegan:   {Renewing, Renewing, Renewing, Renewing, Renewing, Renewing, Renewing},
		nicsReserved:   {no, Prepared, Prepared, no, no, no, no},
		foundInPod:     {no, no, no, Reattaching, no, no, no},
		attachBegan:    {no, no, no, Attaching, Attaching, no, Reattaching},
		gateOpened:     {no, no, no, no, Attached, no, Attached},
		nicLost:        {no, no, no, no, no, Reattaching, no},
		nicsReturned:   {no, Unprepared, Renewing, Prepared, Prepared, Prepared, Prepared},
		unprepareBegan: {no, Unprepared, Unprepared, Unprepared, Unprepared, Unprepared, Unprepared},
	} {
		for i, from := range allStates() {
			r := &Record{State: from}
			if err := r.advance(e); err != nil && r.State == from {
				r.State = no
			}
			if r.State != want[i] {
				t.Errorf("%q leads from %q to %q, want %q", e, from, r.State, want[i])
			}
		}
	}
}

func TestEveryStateOutlastsItsProcess(t *testing.T) {
	for _, state := range allStates()[1:] {
		store := Store{Dir: t.TempDir(), Gates: cdi.Dir{Path: t.TempDir(), Vendor: "example.com"}}
		r := &Record{UID: "c", State: state}
		if state.IsPrepared() && state != Prepared {
			r.Sandbox.ID = "sandbox"
		}
		err := store.put(r)
		if err == nil && state == Attached {
			err = store.Gates.Open("c", cdi.Gate{})
		}
		if err == nil {
			r, err = store.get("c")
		}
		if err != nil || r.State != state {
			t.Errorf("%s was read as %+v, %v", state, r, err)
		}
	}
}
