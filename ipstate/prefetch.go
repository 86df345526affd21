package ipstate

import (
	"maps"
	"slices"
	"strings"
)

// Prefetched is a part of some links' state, for CaptureOptions. The states that
// are made from it share its maps.
type Prefetched struct{ byName map[string]*State }

// Prefetch reads the links' own settings, which are most of a capture's work and
// do not depend on other links. Call it while the kernel moves another link: it
// reads procfs meanwhile, and the rest when that move ends. It leaves out an
// altname, and a link that it cannot read; the capture then does all the work.
func (n *Namespace) Prefetch(links ...string) *Prefetched {
	states := map[string]*State{}
	for _, link := range links {
		if state := (&State{}); link != "" && !strings.Contains(link, "/") && n.readProc(link, state, sysctlTrees()...) == nil {
			states[link] = state
		}
	}
	maps.DeleteFunc(states, func(link string, state *State) bool {
		s, err := n.scopeOf(link)
		return err != nil || len(state.Sysctls) == 0 || s.captureDevice(state) != nil
	})
	return &Prefetched{states}
}

// of returns a state to go on from, or nil.
func (p *Prefetched) of(link string) *State {
	if p == nil || p.byName[link] == nil {
		return nil
	}
	state := *p.byName[link]
	state.Uncaptured = slices.Clone(state.Uncaptured)
	return &state
}
