package dra

import (
	"maps"
	"slices"
	"sync"

	"github.com/niclend/niclend/internal/namespace"
)

// pins keeps each attached claim's namespace alive until its NICs are out. A
// virtual link dies with its namespace, and the runtime may delete that first:
// CRI-O always does, and containerd sends no stop for a sandbox that is older
// than its own last start. A return does not otherwise need the namespace.
type pins struct {
	store store

	mu      sync.Mutex
	byClaim map[string]pin
}

type pin struct {
	sandbox
	ns *namespace.Handle
}

// follow pins the namespace that a claim's record names, and no other.
func (p *pins) follow(uid string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r, err := p.store.get(uid)
	held, pinned := p.byClaim[uid]
	if err != nil || pinned && r != nil && held.sandbox == r.Sandbox {
		return
	}
	if pinned {
		held.ns.Close()
		delete(p.byClaim, uid)
	}
	if r == nil || r.Sandbox.ID == "" {
		return
	}
	// If this fails, the next round of reconciling tries again.
	if ns, err := namespace.Reopen(r.Sandbox.Netns, namespace.ID{}); err == nil {
		if p.byClaim == nil {
			p.byClaim = map[string]pin{}
		}
		p.byClaim[uid] = pin{r.Sandbox, ns}
	}
}

// followAll catches up with what other instances have done.
func (p *pins) followAll(records []*record) {
	p.mu.Lock()
	uids := slices.Collect(maps.Keys(p.byClaim))
	p.mu.Unlock()
	for _, r := range records {
		uids = append(uids, r.UID)
	}
	slices.Sort(uids)
	for _, uid := range slices.Compact(uids) {
		p.follow(uid)
	}
}

func (p *pins) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, held := range p.byClaim {
		held.ns.Close()
	}
	clear(p.byClaim)
}
