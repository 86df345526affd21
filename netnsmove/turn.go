package netnsmove

import (
	"context"
	"sync"
	"time"

	"github.com/niclend/niclend/ipstate"
)

// A stage is how far a job has come.
type stage int

const (
	// moving: the kernel is about to move the link. It mostly sleeps for that, so
	// the jobs before and after do meanwhile what needs no netlink.
	moving stage = iota
	// left: the host is as the loan leaves it, so the next NIC can be captured.
	left
	// arrived: so is the pod, so the next NIC can be planned.
	arrived
	// recorded: the loan is made, or has failed. Those that stand after a crash are the first ones.
	recorded
	stages
)

// turn is a job's place among those of one call. A move that follows another within
// a timer tick shares its RCU grace period, so little may be left to do between two.
type turn struct {
	before, after *turn
	shared        *sharedLock
	abort         func() // ends the other jobs
	request       Request
	prefetched    *ipstate.Prefetched
	next          stage
	reached       [stages]chan struct{}
}

// newTurns lines requests up. abort is given the index of the one that failed.
func newTurns(requests []Request, abort func(int)) []*turn {
	turns, shared := make([]*turn, len(requests)), &sharedLock{}
	for i, req := range requests {
		t := &turn{shared: shared, abort: func() { abort(i) }, request: req}
		for s := range stages {
			t.reached[s] = make(chan struct{})
		}
		if turns[i] = t; i > 0 {
			t.before, turns[i-1].after = turns[i-1], t
		}
	}
	return turns
}

// leftOver reports whether r is what a crash left of a later job's loan. That NIC
// has to leave the pod first, or it would come before this one.
func (t *turn) leftOver(r *record) bool {
	for later := t.after; later != nil && (r.Phase == PhaseLending || r.Phase == PhaseReturning); later = later.after {
		if later.request.Owner == r.Owner {
			return true
		}
	}
	return false
}

// prefetch reads the settings of this turn's NIC and of the next few, unless a
// job before has.
func (t *turn) prefetch(host *ipstate.Namespace, records []*record) {
	const most = 8 // as many as can be read during one move
	var turns []*turn
	var names []string
	for ; t != nil && t.prefetched == nil && len(turns) < most; t = t.after {
		turns, names = append(turns, t), append(names, settledName(t.request, records))
	}
	early := host.Prefetch(names...)
	for _, t := range turns {
		t.prefetched = early
	}
}

// settledName returns the name of the NIC that a request would move, if that is known
// without netlink and no return can be about to change the NIC.
func settledName(req Request, records []*record) string {
	name := req.Device.Name
	for _, r := range records {
		if r.Child == nil && req.Device.Matches(r.Device) {
			if name = r.Device.Name; r.Phase != PhaseReserved {
				return ""
			}
		}
	}
	if req.Child != nil {
		return ""
	}
	return name
}

// reach reports a stage and those before it. Only the job's own goroutine calls it.
func (t *turn) reach(s stage) {
	for ; t.next <= s; t.next++ {
		close(t.reached[t.next])
	}
}

// await waits for the job before to reach a stage.
func (t *turn) await(s stage) {
	if t.before != nil {
		<-t.before.reached[s]
	}
}

// pass reaches a stage once the job before has. With an error it first has the others stop.
func (t *turn) pass(s stage, err error) {
	if err != nil {
		t.abort()
	}
	t.await(s)
	t.reach(s)
}

// yield lets the next job get to its move. The wait is short, as that job may need this one's NIC.
func (t *turn) yield() {
	if t.after != nil {
		select {
		case <-t.after.reached[moving]:
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// sharedLock is the store's shared lock, which the jobs of one call hold together.
type sharedLock struct {
	mu      sync.Mutex
	holders int
	release func()
}

func (s *sharedLock) lock(ctx context.Context, store *ipstate.Store) (unlock func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holders == 0 {
		if s.release, err = store.LockShared(ctx); err != nil {
			return nil, err
		}
	}
	s.holders++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.holders--; s.holders == 0 {
			s.release()
		}
	}), nil
}
