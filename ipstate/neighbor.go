package ipstate

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// Neighbor is an ARP or neighbour discovery entry that was made by hand.
type Neighbor struct {
	Address netip.Addr `json:"address"`
	MAC     string     `json:"mac,omitempty"`
	// State is the NUD_* value.
	State uint16 `json:"state,omitempty"`
	// Flags holds NTF_PROXY, NTF_ROUTER and NTF_EXT_LEARNED.
	Flags uint8 `json:"flags,omitempty"`
	Extra Raw   `json:"extra,omitempty"`
}

// String identifies the entry on its link.
func (n Neighbor) String() string {
	if n.Flags&unix.NTF_PROXY != 0 {
		return "proxy " + n.Address.String()
	}
	return n.Address.String()
}

const (
	ndaProtocol   = 12
	ndaFlagsExt   = 15
	ntfExtManaged = 1
)

func (s *scope) neighbors() (all []Neighbor, _ error) {
	for _, flags := range []uint8{0, unix.NTF_PROXY} {
		request := header(unix.SizeofNdMsg, unix.AF_UNSPEC)
		request[10] = flags
		found, err := dump(s, unix.RTM_GETNEIGH, request.PutU32(unix.NDA_IFINDEX, uint32(s.link.Index)), s.decodeNeighbor)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	slices.SortStableFunc(all, func(a, b Neighbor) int { return a.Address.Compare(b.Address) })
	return all, nil
}

func (s *scope) decodeNeighbor(m []byte) (Neighbor, bool) {
	if len(m) < unix.SizeofNdMsg || int(rtnl.U32(m[4:])) != s.link.Index {
		return Neighbor{}, false
	}
	attrs := rtnl.Attrs(m[unix.SizeofNdMsg:])
	mac := attrs.Get(unix.NDA_LLADDR)
	n := Neighbor{
		Address: rtnl.Addr(attrs.Get(unix.NDA_DST)), MAC: formatMAC(mac),
		State: rtnl.U16(m[8:]), Flags: m[10] & (unix.NTF_PROXY | unix.NTF_ROUTER | unix.NTF_EXT_LEARNED),
	}
	var extra rtnl.Attrs
	if protocol := attrs.Get(ndaProtocol); protocol != nil {
		extra = extra.Put(ndaProtocol, protocol)
	}
	// The kernel makes NOARP entries too: for groups, and for all on a link without ARP.
	byHand := n.Flags&(unix.NTF_PROXY|unix.NTF_EXT_LEARNED) != 0 || n.State&unix.NUD_PERMANENT != 0 ||
		n.State&unix.NUD_NOARP != 0 && len(mac) == 6 && mac[0]&1 == 0 && s.link.Flags&unix.IFF_NOARP == 0
	if rtnl.U32(attrs.Get(ndaFlagsExt))&ntfExtManaged != 0 { // the kernel keeps it resolved
		n.MAC, n.State, byHand = "", unix.NUD_NONE, true
		extra = extra.PutU32(ndaFlagsExt, ntfExtManaged)
	}
	n.Extra = raw(extra)
	return n, byHand && n.Address.IsValid()
}

func (s *scope) captureNeighbors(state *State) (err error) {
	state.Neighbors, err = s.neighbors()
	return err
}

func (s *scope) neighborFixes(want *State) (fixes []fix, _ error) {
	if len(want.Neighbors) == 0 {
		return nil, nil
	}
	live, err := s.neighbors()
	if err != nil {
		return nil, err
	}
	present := map[string]bool{}
	for _, n := range live {
		present[n.String()] = true
	}
	for _, n := range want.Neighbors {
		if !present[n.String()] {
			fixes = append(fixes, fix{"neighbor " + n.String(), func() error { return s.addNeighbor(n) }})
		}
	}
	return fixes, nil
}

func (s *scope) addNeighbor(n Neighbor) error {
	m := slices.Concat(header(4, rtnl.Family(n.Address)), rtnl.Words(uint32(s.link.Index)),
		binary.NativeEndian.AppendUint16(nil, n.State), rtnl.Attrs{n.Flags, 0}).PutAddr(unix.NDA_DST, n.Address)
	if n.MAC != "" {
		m = m.Put(unix.NDA_LLADDR, parseMAC(n.MAC))
	}
	return s.nl.Do(unix.RTM_NEWNEIGH, createOrAlter, append(m, n.Extra.attrs()...))
}
