package sandbox

import (
	"context"
	"sync"

	"github.com/niclend/niclend/adapters/internal/nriconn"
)

// running holds the running sandboxes and the work on them that outlasts an
// NRI request. The runtime lists them again at every connect.
type running struct {
	ctx  context.Context // ends with the driver
	work sync.WaitGroup

	mu   sync.Mutex
	byID map[string]*liveSandbox
}

type liveSandbox struct {
	nriconn.Sandbox
	// ctx ends when the sandbox stops.
	ctx  context.Context
	stop context.CancelFunc
	// attaching is held by the one goroutine that works on the sandbox.
	attaching sync.Mutex
}

func newRunning(ctx context.Context) *running {
	return &running{ctx: ctx, byID: map[string]*liveSandbox{}}
}

func (s *running) add(box nriconn.Sandbox) *liveSandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	live := s.byID[box.ID]
	if live == nil {
		live = &liveSandbox{Sandbox: box}
		live.ctx, live.stop = context.WithCancel(s.ctx)
		s.byID[box.ID] = live
	}
	return live
}

// replace adds a sandbox that the runtime is working on, which shows that its pod's others have stopped.
func (s *running) replace(box nriconn.Sandbox) *liveSandbox {
	s.removeIf(func(live *liveSandbox) bool {
		return live.Pod.UID == box.Pod.UID && (live.ID != box.ID || live.Netns != box.Netns)
	})
	return s.add(box)
}

// removeIf forgets sandboxes and cancels their attaches.
func (s *running) removeIf(match func(*liveSandbox) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, live := range s.byID {
		if match(live) {
			live.stop()
			delete(s.byID, id)
		}
	}
}

func (s *running) of(podUID string) (found []*liveSandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, live := range s.byID {
		if live.Pod.UID == podUID {
			found = append(found, live)
		}
	}
	return found
}
