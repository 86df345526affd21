package nri

import "testing"

func TestEveryEventInEveryState(t *testing.T) {
	for from, want := range map[state][4]state{
		//       admitted, caughtUp, fellBehind, ended
		pending: {behind, pending, pending, stopped},
		behind:  {behind, settled, behind, stopped},
		settled: {settled, settled, behind, stopped},
		stopped: {stopped, stopped, stopped, stopped},
	} {
		for e, to := range want {
			if got := from.next(event(e)); got != to {
				t.Errorf("event %d leads from state %d to %d, want %d", e, from, got, to)
			}
		}
	}
}
