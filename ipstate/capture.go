package ipstate

import (
	"fmt"
)

// Capture reads the state of the link with the given name or altname, and
// changes nothing. Do it before the link goes down, which drops its routes.
// The error matches syscall.ENODEV if there is no such link.
func (n *Namespace) Capture(link string) (*State, error) {
	s, err := n.scopeOf(link)
	if err != nil {
		return nil, err
	}
	state := &State{Clock: monotonic()}
	// The sysctls are a hundred files and need no netlink, so they are read meanwhile.
	var sysctls, forwarding map[string]string
	sysctlsDone := make(chan error, 1)
	go func(name string) {
		var err error
		if sysctls, err = n.readSysctls(name); err == nil {
			forwarding, err = n.readForwarding()
		}
		sysctlsDone <- err
	}(s.link.Name)
	err = s.capture(state)
	if sysctlErr := <-sysctlsDone; err == nil && sysctlErr != nil {
		err = fmt.Errorf("sysctls: %w", sysctlErr)
	}
	if err != nil {
		return nil, fmt.Errorf("capture %s: %w", link, err)
	}
	state.Sysctls, state.Forwarding = sysctls, forwarding
	return state, nil
}

func (s *scope) capture(state *State) error {
	for _, part := range []struct {
		name string
		read func(*State) error
	}{
		{"link", s.captureLink},
		{"addresses", s.captureAddresses},
		{"nexthops", s.captureNexthops},
		{"routes", s.captureRoutes},
		{"rules", s.captureRules},
		{"neighbors", s.captureNeighbors},
		{"multicast", s.captureMulticast},
		{"qdiscs", s.captureQdiscs},
		{"ethtool", s.captureEthtool},
	} {
		if err := part.read(state); err != nil {
			return fmt.Errorf("%s: %w", part.name, err)
		}
	}
	return nil
}
