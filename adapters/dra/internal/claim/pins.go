package claim

import (
	"maps"
	"slices"
	"sync"

	"github.com/niclend/niclend/netnsmove"
)

// pins keeps each attached claim's namespace alive until its NICs are out. A
// virtual link dies with its namespace, and the runtime may delete that first:
// CRI-O always does, and containerd sends no stop for a sandbox that is older
// than its own last start. A return does not otherwise need the namespace.
type pins struct {
	node *Node

	mu      sync.Mutex
	byClaim map[string]pin
}

type pin struct {
	box Sandbox
	ns  *netnsmove.Sandbox
}

// follow pins the namespaces that the claims' records name, and no others of theirs.
func (p *pins) follow(uids ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, uid := range uids {
		r, err := p.node.Store.get(uid)
		held, isPinned := p.byClaim[uid]
		if err != nil || isPinned && r != nil && held.box == r.Sandbox {
			continue
		}
		if isPinned {
			held.ns.Close()
			delete(p.byClaim, uid)
		}
		if r == nil || r.Sandbox.ID == "" {
			continue
		}
		// If this fails, the next round of reconciling tries again.
		if ns, err := p.node.Lender().OpenSandbox(r.Sandbox.Netns); err == nil {
			p.byClaim[uid] = pin{r.Sandbox, ns}
		}
	}
}

// followAll catches up with what other instances have done.
func (p *pins) followAll(records []*Record) {
	p.mu.Lock()
	uids := slices.Collect(maps.Keys(p.byClaim))
	p.mu.Unlock()
	for _, r := range records {
		uids = append(uids, r.UID)
	}
	slices.Sort(uids)
	p.follow(slices.Compact(uids)...)
}

func (p *pins) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, held := range p.byClaim {
		held.ns.Close()
	}
	clear(p.byClaim)
}
