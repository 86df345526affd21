package ipstate

import (
	"errors"
	"strings"
	"time"
)

// Prefetch reads what procfs has on a link, which is half the work of a capture.
// Unlike the rest it can be read while the kernel moves another link. The next
// capture uses it if that is of this link and follows within a second, and so
// misses a change made to a sysctl in between. An empty name drops what was read.
func (n *Namespace) Prefetch(link string) {
	if n.prefetched = nil; link == "" || strings.Contains(link, "/") {
		return
	}
	// The capture meets any error again, and reports it.
	state := &State{Link: Link{Name: link}}
	if errors.Join(n.dialEthtool(), n.readProc(link, state, sysctlTrees()...)) == nil && len(state.Sysctls) > 0 {
		n.prefetched, n.prefetchedAt = state, time.Now()
	}
}

// takePrefetched returns what Prefetch has read of the link, or nil.
func (s *scope) takePrefetched() *State {
	state := s.prefetched
	if s.prefetched = nil; state == nil || state.Link.Name != s.link.Name || time.Since(s.prefetchedAt) > time.Second {
		return nil
	}
	return state
}
