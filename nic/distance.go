package nic

import (
	"strconv"
	"strings"
)

// Distance says how much of the machine lies between two PCI functions. Smaller is nearer. The zero
// value is SameCard, not UnknownDistance.
type Distance int

// The distances, nearest first.
const (
	SameCard        Distance = iota // functions in one slot, or a PF and its VFs
	SameSwitch                      // below one PCIe switch
	SameRootPort                    // below one root port, through several switches
	SameRoot                        // through one root complex
	SameNUMANode                    // through two root complexes of one NUMA node
	Remote                          // on different or unknown NUMA nodes
	UnknownDistance                 // one of them is not a PCI device
)

// Distance returns the distance between two functions. Either may be nil, so
// that d.PCI.Distance(gpu) works for any Device.
func (p *PCI) Distance(other *PCI) Distance {
	if p == nil || other == nil {
		return UnknownDistance
	}
	shared := 0
	for shared < min(len(p.Bridges), len(other.Bridges)) && p.Bridges[shared] == other.Bridges[shared] {
		shared++
	}
	// A PCIe port leads to one card, and a switch adds two bridges: its
	// upstream port, which is shared, and a downstream port.
	apart := max(len(p.Bridges), len(other.Bridges)) - shared
	slot, _, _ := strings.Cut(p.Address, ".")
	switch {
	case strings.HasPrefix(other.Address, slot+"."), shared > 0 && apart == 0:
		return SameCard
	case shared > 0 && apart == 1:
		return SameSwitch
	case shared > 0:
		return SameRootPort
	case p.Root != "" && p.Root == other.Root:
		return SameRoot
	case p.NUMANode >= 0 && p.NUMANode == other.NUMANode:
		return SameNUMANode
	}
	return Remote
}

// String returns a few words, such as "same switch".
func (d Distance) String() string {
	names := [...]string{"same card", "same switch", "same root port", "same root complex", "same NUMA node", "remote", "unknown"}
	if d < 0 || int(d) >= len(names) {
		return "Distance(" + strconv.Itoa(int(d)) + ")"
	}
	return names[d]
}
