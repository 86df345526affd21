package netnsmove

import "testing"

// Whatever phase a crash leaves a record in, it must open, and a return must be able to end it.
func TestEveryPhaseCanBeLeft(t *testing.T) {
	for _, step := range transitions() {
		if !step.during.isRecorded() {
			t.Errorf("%+v leaves a record that does not open", step)
		}
		if next, err := transitionOf(verbReturn, step.during); err != nil || next.after != phaseFree {
			t.Errorf("after a crash in %+v: %+v, %v", step, next, err)
		}
		if step.during != step.after && step.during != step.from && !step.during.isInterrupted() {
			t.Errorf("after a crash in %+v nobody would repair the NIC", step)
		}
	}
	for _, phase := range []Phase{phaseFree, PhaseDamaged, "later"} {
		if _, err := transitionOf(verbReturn, phase); err == nil || phase.isRecorded() {
			t.Errorf("phase %q passes for that of a sound record", phase)
		}
	}
}
