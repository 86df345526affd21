package netnsmove

import (
	"context"
	"errors"
	"slices"

	"github.com/niclend/niclend/internal/netmanager"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// Management says which other programs look after a NIC on the host. The zero value means none.
type Management struct {
	// Manager is "NetworkManager" or "systemd-networkd", if one of them manages the link.
	Manager string
	// Profile is the UUID of NetworkManager's connection, or the path of networkd's file. A
	// return hands the NIC back to its manager only if it has one.
	Profile string
	// Daemons are the protocols, such as "bgp", of the routes that a return leaves to routing daemons.
	Daemons []string
	// Leased says that the link has an IPv4 address that expires, as one from DHCP does.
	Leased bool
}

// Management tells who else looks after a NIC that is on the host. It changes nothing. If
// the process cannot see the node's managers, the error says why and comes with the rest.
func (l *Lender) Management(_ context.Context, device nic.Device) (Management, error) {
	t, err := l.begin(l.host.Netns)
	if err != nil {
		return Management{}, err
	}
	defer t.end()
	state, err := t.host.state.Capture(device.Name)
	if err != nil {
		return Management{}, err
	}
	m := Management{Leased: slices.ContainsFunc(state.Addresses, func(a ipstate.Address) bool {
		return a.Prefix.Addr().Is4() && a.Lifetime != nil
	})}
	state.DaemonProtocols = l.daemons
	for _, item := range state.Delegated() {
		if !slices.Contains(m.Daemons, item.Owner) {
			m.Daemons = append(m.Daemons, item.Owner)
		}
	}
	node, err := netmanager.NodeOf(t.host.handle)
	if err != nil {
		return m, err
	}
	status, err := node.Status(device.Index)
	m.Manager, m.Profile = status.Manager, status.Profile
	return m, errors.Join(err, node.Blindness())
}
