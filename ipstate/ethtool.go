package ipstate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/niclend/niclend/internal/ethtool"
)

// Ethtool holds a link's driver settings. Restore leaves alone what is not listed.
type Ethtool struct {
	// Features holds the requested state of each offload that can be changed.
	Features     map[string]bool `json:"features,omitempty"`
	PrivateFlags map[string]bool `json:"privateFlags,omitempty"`
	// Settings has keys like "rings.rx", "channels.combined", "coalesce.rx-usecs",
	// "pause.tx" and "link.autoneg".
	Settings map[string]uint32 `json:"settings,omitempty"`
}

func (n *Namespace) dialEthtool() (err error) {
	if n.ethtool == nil {
		n.ethtool, err = ethtool.Dial(n.handle)
	}
	return err
}

// captureEthtool notes what it cannot read and goes on, as some drivers refuse
// to answer while the link is down.
func (s *scope) captureEthtool(state *State) error {
	err := s.dialEthtool()
	if err == nil {
		var errs [3]error
		e := &state.Ethtool
		e.Features, _, errs[0] = s.ethtool.Features(s.link.Index)
		e.PrivateFlags, errs[1] = s.ethtool.PrivateFlags(s.link.Index)
		e.Settings, errs[2] = s.ethtool.Settings(s.link.Index)
		err = errors.Join(errs[:]...)
	} else if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if err != nil {
		state.Uncaptured = append(state.Uncaptured, "ethtool settings ("+strings.ReplaceAll(err.Error(), "\n", "; ")+")")
	}
	return nil
}

func (s *scope) ethtoolFixes(state *State) ([]fix, error) {
	want := state.Ethtool
	if len(want.Features)+len(want.PrivateFlags)+len(want.Settings) == 0 {
		return nil, nil
	}
	if err := s.dialEthtool(); err != nil {
		return nil, err
	}
	features := func(index int) (map[string]bool, error) {
		requested, _, err := s.ethtool.Features(index)
		return requested, err
	}
	return slices.Concat(
		ethtoolFix("private flags", s.link.Index, want.PrivateFlags, s.ethtool.PrivateFlags, s.ethtool.SetPrivateFlags),
		ethtoolFix("settings", s.link.Index, want.Settings, s.ethtool.Settings, s.ethtool.SetSettings),
		ethtoolFix("features", s.link.Index, want.Features, features, s.ethtool.SetFeatures),
	), nil
}

// ethtoolFix writes only what differs, since many settings reset the device. A
// value that cannot be read counts as different, and writing it gives the error.
func ethtoolFix[V comparable](kind string, index int, want map[string]V, get func(int) (map[string]V, error), set func(int, map[string]V) error) []fix {
	if len(want) == 0 {
		return nil
	}
	live, _ := get(index)
	changes := maps.Clone(want)
	maps.DeleteFunc(changes, func(key string, value V) bool {
		have, ok := live[key]
		return ok && have == value
	})
	if len(changes) == 0 {
		return nil
	}
	what := "ethtool " + kind
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		what += fmt.Sprintf(" %s=%v", key, changes[key])
	}
	return []fix{{what, func() error { return set(index, changes) }}}
}
