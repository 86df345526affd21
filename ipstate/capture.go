package ipstate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"sync"
)

// Capture reads the state of the link with the given name or altname, and
// changes nothing. Do it before the link goes down, which drops its routes.
// The error matches syscall.ENODEV if there is no such link.
func (n *Namespace) Capture(link string) (*State, error) {
	return n.CaptureWith(link, CaptureOptions{})
}

// CaptureOptions take work out of the time before a move.
type CaptureOptions struct {
	// Ahead is for a link that is about to leave. On a host with many routes, reading
	// them takes longer than a move, so the state may be Partial while the reading
	// goes on. Store it, call Detach, move the link, and call Complete. Capture no
	// other link in between: the routes that the two share would not be right.
	Ahead bool
	// Prefetched is taken for the link's present settings, if it has them.
	Prefetched *Prefetched
}

// CaptureWith is Capture with options.
func (n *Namespace) CaptureWith(link string, opts CaptureOptions) (*State, error) {
	n.dropSweep()
	s, err := n.scopeOf(link)
	if err != nil {
		return nil, err
	}
	s.mayGoAhead = opts.Ahead
	state, err := s.capture(opts.Prefetched)
	if err != nil {
		n.dropSweep()
		return nil, err
	}
	if n.sweep != nil {
		state.Partial, n.sweepFor = true, state
	}
	return state, nil
}

func (s *scope) capture(early *Prefetched) (*State, error) {
	var err error
	name := s.link.Name
	state := early.of(s.link.Index)
	if state != nil {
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
			err = cmp.Or(s.captureDevice(state), s.captureParts(state))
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

// captureDevice reads what no other link has a part in.
func (s *scope) captureDevice(state *State) error {
	return readParts(state, []part{
		{"sysctls", s.captureLockingSysctls},
		{"qdiscs", s.captureQdiscs},
		{"ethtool", s.captureEthtool},
	})
}

func (s *scope) captureParts(state *State) error {
	state.Clock = monotonic()
	return readParts(state, []part{
		{"link", s.captureLink},
		{"addresses", s.captureAddresses},
		{"nexthops", s.captureNexthops},
		{"routes", s.captureRoutes},
		{"rules", s.captureRules},
		{"neighbors", s.captureNeighbors},
	})
}

type part struct {
	name string
	read func(*State) error
}

func readParts(state *State, parts []part) error {
	for _, p := range parts {
		if err := p.read(state); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}
