package ipstate

import (
	"errors"
	"fmt"
	"maps"
	"sync"
)

// Capture reads the state of the link with the given name or altname, and
// changes nothing. Do it before the link goes down, which drops its routes.
// The error matches syscall.ENODEV if there is no such link.
func (n *Namespace) Capture(link string) (*State, error) {
	s, err := n.scopeOf(link)
	if err != nil {
		return nil, err
	}
	return s.capture()
}

func (s *scope) capture() (*State, error) {
	state := &State{Clock: monotonic()}
	// The sysctls are a hundred files and need no netlink, so the larger half is read meanwhile.
	var (
		ipv6    map[string]string
		ipv6Err error
		wg      sync.WaitGroup
	)
	name := s.link.Name
	wg.Go(func() { ipv6, ipv6Err = s.readSysctls(name, "ipv6.conf", "ipv6.neigh") })
	err := s.captureParts(state)
	if wg.Wait(); err != nil || ipv6Err != nil {
		return nil, fmt.Errorf("capture %s: %w", name, errors.Join(err, ipv6Err))
	}
	maps.Copy(state.Sysctls, ipv6)
	return state, nil
}

func (s *scope) captureParts(state *State) error {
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
		{"sysctls", s.captureSysctls},
		{"qdiscs", s.captureQdiscs},
		{"ethtool", s.captureEthtool},
	} {
		if err := part.read(state); err != nil {
			return fmt.Errorf("%s: %w", part.name, err)
		}
	}
	return nil
}
