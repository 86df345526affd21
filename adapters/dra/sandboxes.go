package dra

import (
	"context"
	"sync"

	"github.com/niclend/niclend/adapters/internal/kube"
)

// sandboxes holds the running sandboxes and the work on them that outlasts an
// NRI request. The runtime lists them again at every connect.
type sandboxes struct {
	ctx  context.Context // ends with the driver
	work sync.WaitGroup

	mu   sync.Mutex
	byID map[string]*liveSandbox
}

type liveSandbox struct {
	sandbox
	pod kube.Pod
	// ctx ends when the sandbox stops.
	ctx  context.Context
	stop context.CancelFunc
	// attaching is held by the one goroutine that works on the sandbox.
	attaching sync.Mutex
}

func newSandboxes(ctx context.Context) *sandboxes {
	return &sandboxes{ctx: ctx, byID: map[string]*liveSandbox{}}
}

func (s *sandboxes) add(pod kube.Pod, box sandbox) *liveSandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	live := s.byID[box.ID]
	if live == nil {
		live = &liveSandbox{sandbox: box, pod: pod}
		live.ctx, live.stop = context.WithCancel(s.ctx)
		s.byID[box.ID] = live
	}
	return live
}

// removeIf forgets sandboxes and cancels their attaches.
func (s *sandboxes) removeIf(match func(*liveSandbox) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, live := range s.byID {
		if match(live) {
			live.stop()
			delete(s.byID, id)
		}
	}
}

func (s *sandboxes) of(podUID string) (found []*liveSandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, live := range s.byID {
		if live.pod.UID == podUID {
			found = append(found, live)
		}
	}
	return found
}
