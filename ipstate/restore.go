package ipstate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// IncompleteError reports what a Restore could not bring about.
type IncompleteError struct {
	// Missing names each item, with the kernel's reason.
	Missing []string
	// Waiting says that the link has no carrier yet or an address is still
	// tentative, so that a later Restore may do better.
	Waiting bool
}

func (e *IncompleteError) Error() string {
	const most = 8
	if len(e.Missing) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(e.Missing[:most], "; "), len(e.Missing)-most)
	}
	return strings.Join(e.Missing, "; ")
}

var (
	errNoLink = errors.New("the state names no link")
	// errInPlace is the result of a fix that finds nothing to do.
	errInPlace = errors.New("in place already")
)

// A fix is one difference between the kernel and a State, and the way to end it.
type fix struct {
	what  string
	apply func() error
}

// A step reads one part of the kernel's state and compares it with a State.
type step func(*State) ([]fix, error)

// steps are in the order the kernel needs. Joining a master or resizing rings
// cycles the link, so those come before it is up, and routes come after.
func (s *scope) steps() []step {
	return []step{
		s.linkFixes, s.sysctlFixes, s.ethtoolFixes, s.qdiscFixes, s.upFixes,
		s.addressFixes, s.nexthopFixes, s.routeFixes, s.neighborFixes, s.multicastFixes,
	}
}

// Restore brings the link that is now called link to the given state, its name
// included, and reads everything again to verify it. It sets the link's own
// settings, adds what is missing, and leaves what others have added or changed.
// Timed items get the lifetime they have left.
//
// skipped names what has no place any more: it has expired, or others have
// replaced it. Restore does not wait. It does all it can, and reports the rest in
// an *IncompleteError. It can be repeated, also after being killed.
func (n *Namespace) Restore(link string, state *State) (skipped []string, _ error) {
	return n.Resume(link, state, nil)
}

// Resume is Restore for what an earlier one left, given its IncompleteError.Missing.
// Any other difference has been made since, and stays. With nil it is Restore.
func (n *Namespace) Resume(link string, state *State, left []string) (skipped []string, _ error) {
	s, want, err := n.prepare(link, state)
	if err != nil {
		return nil, err
	}
	theirs := map[string]bool{}
	if left != nil {
		err = s.compare(want, func(f fix) {
			theirs[f.what] = !slices.ContainsFunc(left, func(item string) bool { return item == f.what || strings.HasPrefix(item, f.what+": ") })
		})
	}
	s.bare = left == nil && !s.link.Up()
	// One fix can enable or undo another, so go round until nothing changes.
	const mostRounds = 12
	var missing, before []string
	for round := 0; err == nil && round < mostRounds && (round == 0 || !slices.Equal(missing, before)); round++ {
		before, missing = missing, nil
		err = s.compare(want, func(f fix) {
			if theirs[f.what] {
				return
			}
			if err := f.apply(); errors.Is(err, errInPlace) {
				return
			} else if err != nil {
				f.what += ": " + err.Error()
			}
			missing = append(missing, f.what)
		})
		if len(missing) == 0 {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("restore %s: %w", link, err)
	}
	if slices.Sort(s.skipped); len(missing) > 0 {
		err = &IncompleteError{Missing: missing, Waiting: s.link.Up() && (!s.link.Carrier() || s.hasTentativeAddress())}
	}
	return slices.Compact(s.skipped), err
}

func (n *Namespace) prepare(link string, state *State) (*scope, *State, error) {
	if state == nil || state.Link.Name == "" {
		return nil, nil, errNoLink
	}
	if state.Partial {
		return nil, nil, errPartial
	}
	s, err := n.scopeOf(link)
	if err != nil {
		return nil, nil, err
	}
	s.self = state.Link.Name
	want, lapsed := state.aged()
	for _, item := range lapsed {
		s.skip(item, "it has expired, or needs an address that has")
	}
	want.Sysctls, err = n.followForwarding(state)
	return s, &want, err
}

// compare needs s.link to be fresh, and leaves it so.
func (s *scope) compare(want *State, each func(fix)) error {
	for _, step := range s.steps() {
		fixes, err := step(want)
		if err != nil {
			return err
		}
		for _, f := range fixes {
			each(f)
		}
		if len(fixes) > 0 {
			if err := s.refresh(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scope) skip(item, why string) { s.skipped = append(s.skipped, item+": "+why) }

// send returns the apply function of a fix that is one request.
func (s *scope) send(kind, flags uint16, body []byte) func() error {
	return func() error { return s.nl.Do(kind, flags, body) }
}

const (
	create        = unix.NLM_F_CREATE | unix.NLM_F_EXCL
	createOrAlter = unix.NLM_F_CREATE | unix.NLM_F_REPLACE
)
