package netnsmove

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/niclend/niclend/internal/ethtool"
	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/ipstate"
)

// featureGroup returns the kernel's names for one of ethtool's own, or nil.
func featureGroup(name string) []string {
	switch name {
	case "rx", "rx-checksumming":
		return []string{"rx-checksum"}
	case "tx", "tx-checksumming":
		return []string{"tx-checksum-ipv4", "tx-checksum-ip-generic", "tx-checksum-ipv6", "tx-checksum-fcoe-crc", "tx-checksum-sctp"}
	case "sg", "scatter-gather":
		return []string{"tx-scatter-gather", "tx-scatter-gather-fraglist"}
	case "tso", "tcp-segmentation-offload":
		return []string{"tx-tcp-segmentation", "tx-tcp-ecn-segmentation", "tx-tcp-mangleid-segmentation", "tx-tcp6-segmentation"}
	case "gso", "generic-segmentation-offload":
		return []string{"tx-generic-segmentation"}
	case "gro", "generic-receive-offload":
		return []string{"rx-gro"}
	case "lro", "large-receive-offload":
		return []string{"rx-lro"}
	case "rxvlan", "rx-vlan-offload":
		return []string{"rx-vlan-hw-parse"}
	case "txvlan", "tx-vlan-offload":
		return []string{"tx-vlan-hw-insert"}
	case "ntuple", "ntuple-filters":
		return []string{"rx-ntuple-filter"}
	case "rxhash", "receive-hashing":
		return []string{"rx-hashing"}
	}
	return nil
}

// resolveEthtool turns the names in a Config into those that a link can change.
func resolveEthtool(ns *netns, index int, asked ipstate.Ethtool) (ipstate.Ethtool, error) {
	if len(asked.Features)+len(asked.PrivateFlags) == 0 {
		return ipstate.Ethtool{}, nil
	}
	conn, err := ethtool.Dial(ns.handle)
	if err != nil {
		return asked, err
	}
	defer conn.Close()
	changeable, fixed, err := conn.Features(index)
	if err != nil {
		return asked, fmt.Errorf("read features: %w", err)
	}
	flags, err := conn.PrivateFlags(index)
	if err != nil {
		return asked, fmt.Errorf("read private flags: %w", err)
	}
	var c checker
	features := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(asked.Features)) {
		on, members := asked.Features[name], featureGroup(name)
		if members == nil {
			members = []string{name}
		}
		known, possible := false, false
		for _, member := range members {
			_, canChange := changeable[member]
			state, isFixed := fixed[member]
			known, possible = known || canChange || isFixed, possible || canChange || isFixed && state == on
			if _, named := asked.Features[member]; canChange && (member == name || !named) {
				features[member] = on
			}
		}
		if !known {
			c.fail("ethtool.features", name, "no such feature"+didYouMean(name, changeable))
		} else if !possible {
			c.fail("ethtool.features", name, "this NIC cannot change it")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(asked.PrivateFlags)) {
		if _, ok := flags[name]; !ok {
			c.fail("ethtool.privateFlags", name, fmt.Sprintf("this NIC's flags are [%s]", strings.Join(slices.Sorted(maps.Keys(flags)), " ")))
		}
	}
	return ipstate.Ethtool{Features: features, PrivateFlags: asked.PrivateFlags}, c.err()
}

func didYouMean[V any](word string, known map[string]V) string {
	if near := jsonconf.Suggest(word, slices.Sorted(maps.Keys(known))); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
