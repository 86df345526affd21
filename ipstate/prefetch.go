package ipstate

import (
	"slices"
	"strings"
	"time"
)

// Prefetched is a part of some links' state, for CaptureOptions. It counts for a
// second. The states that are made from it share its maps.
type Prefetched struct {
	byIndex map[int]*State
	began   time.Time
}

// Prefetch reads the links' own settings, which are most of a capture's work and
// do not depend on other links. Call it while the kernel moves another link: it
// reads procfs meanwhile, and the rest when that move ends. It leaves out an
// altname, and a link that it cannot read; the capture then does all the work.
func (n *Namespace) Prefetch(links ...string) *Prefetched {
	p, byName := &Prefetched{byIndex: map[int]*State{}, began: time.Now()}, map[string]*State{}
	for _, link := range links {
		if state := (&State{}); link != "" && !strings.Contains(link, "/") && n.readProc(link, state, sysctlTrees()...) == nil {
			byName[link] = state
		}
	}
	for link, state := range byName {
		if s, err := n.scopeOf(link); err == nil && s.link.Name == link && s.captureDevice(state) == nil {
			p.byIndex[s.link.Index] = state
		}
	}
	return p
}

// of returns a state to go on from, or nil.
func (p *Prefetched) of(index int) *State {
	if p == nil || p.byIndex[index] == nil || time.Since(p.began) > time.Second {
		return nil
	}
	state := *p.byIndex[index]
	state.Uncaptured = slices.Clone(state.Uncaptured)
	return &state
}
