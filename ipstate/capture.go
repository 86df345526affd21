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

func (s *scope) capture() (state *State, err error) {
	name := s.link.Name
	if state = s.takePrefetched(); state != nil {
		err = s.captureParts(state)
	} else {
		state = &State{}
		// The sysctls are a hundred files and need no netlink, so the larger half is read meanwhile.
		var (
			ipv6    map[string]string
			ipv6Err error
			wg      sync.WaitGroup
		)
		wg.Go(func() { ipv6, ipv6Err = s.readSysctls(name, "ipv6.conf", "ipv6.neigh") })
		if err = s.readProc(name, state, "ipv4.conf", "ipv4.neigh"); err == nil {
			err = s.captureParts(state)
		}
		wg.Wait()
		maps.Copy(state.Sysctls, ipv6)
		err = errors.Join(err, ipv6Err)
	}
	if err != nil {
		return nil, fmt.Errorf("capture %s: %w", name, err)
	}
	return state, nil
}

// readProc reads the link's sysctls in the given trees, and the rest that only procfs has.
func (n *Namespace) readProc(link string, state *State, trees ...string) error {
	var errs [3]error
	state.Sysctls, errs[0] = n.readSysctls(link, trees...)
	state.Forwarding, errs[1] = n.readForwarding()
	state.Multicast, errs[2] = n.multicast(link)
	return errors.Join(errs[:]...)
}

func (s *scope) captureParts(state *State) error {
	state.Clock = monotonic()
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
		{"sysctls", s.captureLockingSysctls},
		{"qdiscs", s.captureQdiscs},
		{"ethtool", s.captureEthtool},
	} {
		if err := part.read(state); err != nil {
			return fmt.Errorf("%s: %w", part.name, err)
		}
	}
	return nil
}
