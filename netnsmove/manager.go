package netnsmove

import (
	"context"
	"maps"
	"time"

	"github.com/niclend/niclend/internal/netmanager"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// A network manager keeps off a link that it finds configured, and then never renews
// its lease. So a link that it managed is restored in two goes: first its own settings,
// and, once the manager has had its turn, whatever the manager has not brought back.

// findManager returns nil if no network manager has configured the link.
func findManager(host *netns, index int) (*netmanager.Tenure, error) {
	node, err := netmanager.NodeOf(host.handle)
	if err != nil {
		return nil, err
	}
	return node.Tenure(index)
}

// managerTurn is the time between the two goes.
type managerTurn struct {
	index       int  // of the link
	hasSettings bool // the first go left nothing
	began       time.Time
	reminded    time.Time
	lastUndone  time.Time // when the manager was last seen without the link's addresses

	over         bool
	lacksCarrier bool // the link had carrier before the loan
	progress     netmanager.Progress
	failure      error // the last reason why it could not be asked, or looked at
}

func newManagerTurn(index int, hasSettings bool) *managerTurn {
	now := time.Now()
	return &managerTurn{index: index, hasSettings: hasSettings, began: now, reminded: now, lastUndone: now}
}

// settingsOf returns the part of a state that does not make a link look configured.
func settingsOf(state ipstate.State) *ipstate.State {
	state.Addresses, state.Nexthops, state.Routes, state.Rules, state.Neighbors = nil, nil, nil, nil, nil
	state.Link.Carrier = false // the link-local address is not ours to judge yet
	return &state
}

// poll ends the turn when the manager has the link, or when there is no time left.
func (m *managerTurn) poll(ctx context.Context, host *netns, r *record, isLast bool) {
	ctx = context.WithoutCancel(ctx)
	node, err := netmanager.NodeOf(host.handle)
	var device nic.Device
	if err == nil {
		device, err = host.find(ctx, nic.Selector{Name: host.conn.LinkName(m.index)})
	}
	if err == nil {
		m.lacksCarrier = r.state.Link.Carrier && !device.Carrier
		m.progress, err = node.Progress(r.Manager, r.state, device.Index, device.Addresses)
	}
	// A manager usually starts within this time, and adds the rest within it after the addresses.
	const interval = 250 * time.Millisecond
	if err == nil && !m.progress.Done && (isLast || time.Since(m.reminded) > interval) {
		err = node.Remind(ctx, r.Manager, device.Name)
		m.reminded = time.Now()
	}
	if err != nil {
		m.failure = err
	}
	if !m.progress.Done {
		m.lastUndone = time.Now()
	}
	m.over = isLast || m.progress.Done && (m.progress.Settled || time.Since(m.lastUndone) > interval)
}

// remainder returns what the second go restores, and what it leaves to the manager. If that
// has not come, everything is restored but what its profile has lost during the loan.
func (m *managerTurn) remainder(tenure *netmanager.Tenure, state *ipstate.State) (*ipstate.State, []ipstate.Item) {
	now := m.progress.Now
	switch {
	case now == nil:
		return state, nil
	case !m.progress.Done:
		rest, dropped := tenure.Split(state, now)
		return rest, tenure.Items(dropped)
	}
	rest, theirs := tenure.Split(state, nil)
	isChanged := now.Digest != tenure.Digest
	if !isChanged { // so whatever static item it has not brought back is the administrator's
		rest, _ = tenure.Dynamic().Split(state, nil)
	}
	if isChanged && m.hasSettings { // the new profile may have changed these
		rest.Link.MAC, rest.Sysctls, rest.Ethtool = "", nil, ipstate.Ethtool{}
	}
	if isChanged && now.SetsMTU {
		rest.Link.MTU, rest.Sysctls = 0, maps.Clone(rest.Sysctls)
		delete(rest.Sysctls, "ipv6.conf.mtu")
	}
	rest.Link.Carrier = false
	return rest, tenure.Items(theirs)
}

// expected returns the manager's part of a state, less what its profile has lost during the loan.
func (m *managerTurn) expected(tenure *netmanager.Tenure, state *ipstate.State) *ipstate.State {
	if now := m.progress.Now; now != nil {
		state, _ = tenure.Split(state, now)
	}
	_, theirs := tenure.Split(state, nil)
	return theirs
}

// complaint says why everything had to be restored.
func (m *managerTurn) complaint() string {
	const text = "it did not take the NIC back in time, so niclend has restored its part too"
	if m.failure != nil {
		return text + ": " + m.failure.Error()
	}
	return text
}
