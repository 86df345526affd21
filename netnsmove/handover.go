package netnsmove

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/netmanager"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// A handover notes what a return has left to a routing daemon or a network manager, so
// that the next loan can tell whether it is back. It is kept under the NIC's key in a
// store of its own, and written under the NIC's lock. The next return replaces it.
type handover struct {
	// Items are keyed as by itemsOf.
	Items []ipstate.Item `json:"items,omitempty"`
	// Since is when the return left them.
	Since time.Time `json:"since"`
	// Overdue is what earlier returns left, the first at OverdueSince, and the last loan went
	// without. Loans warn of it, but do not wait.
	Overdue      []ipstate.Item `json:"overdue,omitempty"`
	OverdueSince time.Time      `json:"overdueSince,omitzero"`
	// Absent is set if NetworkManager did not take the NIC back, and has to be asked.
	Absent *netmanager.Tenure `json:"absent,omitempty"`
}

// overdueTime is how long it takes until what has not come back is taken to be withdrawn.
const overdueTime = 10 * time.Minute

const leasedIn = "leased in "

// itemsOf lists what a pod would get of a state. The keys leave out what an owner may
// choose anew: a lease's address, a route's paths and metric, and a rule's priority.
func itemsOf(state *ipstate.State, owner string) (items []ipstate.Item) {
	add := func(kind, key string) { items = append(items, ipstate.Item{Kind: kind, Key: key, Owner: owner}) }
	for _, a := range state.Addresses {
		switch addr := a.Prefix.Addr(); {
		case addr.IsLinkLocalUnicast():
		case a.Lifetime == nil || a.Lifetime.Valid == ipstate.Forever:
			add("address", a.String())
		default:
			add("address", leasedIn+a.Subnet().String())
		}
	}
	for _, r := range state.Routes {
		isLinks := slices.ContainsFunc(r.Paths, func(p ipstate.Path) bool { return p.Link == state.Link.Name })
		if r.Protocol != unix.RTPROT_KERNEL && (isLinks || len(r.Paths) == 0 && r.NexthopID != 0) {
			add("route", ipstate.Route{Destination: r.Destination, From: r.From, Table: r.Table}.String())
		}
	}
	for _, r := range state.Rules {
		r.Priority = 0
		add("rule", r.String()[len("0: "):])
	}
	return items
}

// noteHandover writes the handover of a return, or none if the NIC has no owner but the administrator.
func (l *Lender) noteHandover(r *record, turn *managerTurn) error {
	h := &handover{Since: time.Now().UTC()}
	if last, _ := l.readHandover(r.ID); last != nil { // the loan has warned of one that cannot be read
		h.Overdue, h.OverdueSince = missing(last.Items, r.state), last.Since
		if older := missing(last.Overdue, r.state); len(older) > 0 && time.Since(last.OverdueSince) < overdueTime {
			h.Overdue, h.OverdueSince = append(older, h.Overdue...), last.OverdueSince
		}
	}
	byProtocol := map[uint8][]ipstate.Route{}
	for _, route := range r.state.Routes {
		if slices.Contains(r.state.DaemonProtocols, int(route.Protocol)) {
			byProtocol[route.Protocol] = append(byProtocol[route.Protocol], route)
		}
	}
	for _, protocol := range r.state.DaemonProtocols {
		theirs := &ipstate.State{Link: r.state.Link, Routes: byProtocol[uint8(protocol)]}
		h.Items = append(h.Items, itemsOf(theirs, rtnl.ProtocolName(uint8(protocol)))...)
	}
	if turn != nil {
		h.Items = append(h.Items, itemsOf(turn.expected(r.Manager, r.state), r.Manager.Manager)...)
		hasProfile := turn.progress.Now == nil || turn.progress.Now.Digest != ""
		if !turn.progress.Done && r.Manager.Manager == netmanager.NetworkManager && hasProfile {
			h.Absent = r.Manager
		}
	}
	if len(h.Items)+len(h.Overdue) == 0 && h.Absent == nil {
		h = nil
	}
	return l.writeHandover(r.ID, h)
}

func (l *Lender) writeHandover(id string, h *handover) error {
	if h == nil {
		return l.handovers.Remove(id)
	}
	detail, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return l.handovers.Write(ipstate.Record{Key: id, Detail: detail})
}

// readHandover returns nil if there is none.
func (l *Lender) readHandover(id string) (*handover, error) {
	stored, err := l.handovers.Read(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	h := &handover{}
	if err == nil {
		err = json.Unmarshal(stored.Detail, h)
	}
	if err != nil {
		return nil, fmt.Errorf("what the last return left to others: %w", err)
	}
	return h, nil
}

// missing returns those of the items that a state lacks.
func missing(items []ipstate.Item, state *ipstate.State) []ipstate.Item {
	if len(items) == 0 {
		return nil
	}
	has := map[ipstate.Item]bool{}
	for _, item := range itemsOf(state, "") {
		has[item] = true
	}
	return slices.DeleteFunc(slices.Clone(items), func(item ipstate.Item) bool {
		return has[ipstate.Item{Kind: item.Kind, Key: item.Key}]
	})
}

// outstanding returns all that a state lacks.
func (h *handover) outstanding(state *ipstate.State) []ipstate.Item {
	if time.Since(h.OverdueSince) > overdueTime {
		return missing(h.Items, state)
	}
	return missing(slices.Concat(h.Overdue, h.Items), state)
}

// absentManager returns the manager that has yet to take back a NIC with the given state. It
// is nil if the addresses are no longer those that the return gave it: somebody has taken over.
func (h *handover) absentManager(state *ipstate.State) *netmanager.Tenure {
	isStatic := func(item ipstate.Item) bool { return item.Kind == "address" && !strings.HasPrefix(item.Key, leasedIn) }
	if slices.ContainsFunc(missing(h.Items, state), isStatic) {
		return nil
	}
	return h.Absent
}

// Outstanding lists what the last return of a NIC left to a routing daemon or a
// network manager, and that is not back yet. The NIC must be on the host.
func (l *Lender) Outstanding(_ context.Context, device nic.Device) ([]ipstate.Item, error) {
	h, err := l.readHandover(device.ID)
	if h == nil {
		return nil, err
	}
	host, err := ipstate.Open(l.host.Netns)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	state, err := host.Capture(device.Name)
	if err != nil {
		return nil, err
	}
	return h.outstanding(state), nil
}
