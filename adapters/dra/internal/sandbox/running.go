package sandbox

import (
	"context"
	"sync"

	"github.com/niclend/niclend/adapters/dra/internal/claim"
	"github.com/niclend/niclend/adapters/internal/kube"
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
	claim.Sandbox
	pod kube.Pod
	// ctx ends when the sandbox stops.
	ctx  context.Context
	stop context.CancelFunc
	// attaching is held by the one goroutine that works on the sandbox.
	attaching sync.Mutex
}

func newRunning(ctx context.Context) *running {
	return &running{ctx: ctx, byID: map[string]*liveSandbox{}}
}

func (s *running) add(pod kube.Pod, box claim.Sandbox) *liveSandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	live := s.byID[box.ID]
	if live == nil {
		live = &liveSandbox{Sandbox: box, pod: pod}
		live.ctx, live.stop = context.WithCancel(s.ctx)
		s.byID[box.ID] = live
	}
	return live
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
		if live.pod.UID == podUID {
			found = append(found, live)
		}
	}
	return found
}
