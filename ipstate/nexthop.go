package ipstate

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// Nexthop is a nexthop object, with a path, or a group of them, with members.
type Nexthop struct {
	ID       uint32 `json:"id"`
	Family   uint8  `json:"family,omitempty"`
	Protocol uint8  `json:"protocol,omitempty"`
	// Path has its encapsulation in the form that a route takes.
	Path    Path     `json:"path,omitzero"`
	Members []Member `json:"members,omitempty"`
	// Resilient holds the settings of a resilient group.
	Resilient Raw `json:"resilient,omitempty"`
}

// Member is a nexthop's place in a group.
type Member struct {
	ID     uint32 `json:"id"`
	Weight int    `json:"weight"`
}

func (m Member) same(o Member) bool { return m.ID == o.ID }

func (n Nexthop) String() string { return fmt.Sprintf("nexthop %d", n.ID) }

const (
	sizeofNhmsg  = 8
	sizeofMember = 8

	nhaResGroup               = 12
	nhaResGroupUnbalancedTime = 4 // a counter, which the kernel does not take back
	nexthopGroupTypeRes       = 1
)

var errTaken = errors.New("another nexthop has taken the ID")

func (s *State) hasNexthop(id uint32) bool {
	return slices.ContainsFunc(s.Nexthops, func(n Nexthop) bool { return n.ID == id })
}

func (s *scope) nexthopExists(id uint32) bool {
	_, err := s.nl.Get(unix.RTM_GETNEXTHOP, header(sizeofNhmsg, 0).PutU32(unix.NHA_ID, id))
	return err == nil
}

// nexthops lists all of them. Only the link's own have Path.Link set.
func (s *scope) nexthops() ([]Nexthop, error) {
	return dump(s, unix.RTM_GETNEXTHOP, header(sizeofNhmsg, 0), func(m []byte) (Nexthop, bool) {
		if len(m) < sizeofNhmsg {
			return Nexthop{}, false
		}
		attrs := rtnl.Attrs(m[sizeofNhmsg:])
		n := Nexthop{ID: rtnl.U32(attrs.Get(unix.NHA_ID)), Family: m[0], Protocol: m[2]}
		if int(rtnl.U32(attrs.Get(unix.NHA_OIF))) == s.link.Index {
			n.Path = Path{Link: s.self, Gateway: rtnl.Addr(attrs.Get(unix.NHA_GATEWAY)), OnLink: rtnl.U32(m[4:])&unix.RTNH_F_ONLINK != 0}
			if encap := attrs.Get(unix.NHA_ENCAP); encap != nil {
				n.Path.Extra = raw(rtnl.Attrs{}.Put(unix.RTA_ENCAP, encap).Put(unix.RTA_ENCAP_TYPE, attrs.Get(unix.NHA_ENCAP_TYPE)))
			}
		}
		for b := attrs.Get(unix.NHA_GROUP); len(b) >= sizeofMember; b = b[sizeofMember:] {
			n.Members = append(n.Members, Member{ID: rtnl.U32(b), Weight: int(b[5])<<8 + int(b[4]) + 1})
		}
		var resilient rtnl.Attrs
		for kind, v := range attrs.Get(nhaResGroup).All {
			if kind != 0 && kind != nhaResGroupUnbalancedTime {
				resilient = resilient.Put(kind, v)
			}
		}
		n.Resilient = raw(resilient)
		return n, true
	})
}

func (s *scope) captureNexthops(state *State) error {
	all, err := s.nexthops()
	for _, n := range all {
		if n.Path.Link != "" {
			state.Nexthops = append(state.Nexthops, n)
		}
	}
	for _, n := range all {
		if slices.ContainsFunc(n.Members, func(m Member) bool { return state.hasNexthop(m.ID) }) {
			state.Nexthops = append(state.Nexthops, n)
		}
	}
	return err
}

func (s *scope) nexthopFixes(want *State) (fixes []fix, _ error) {
	if len(want.Nexthops) == 0 {
		return nil, nil
	}
	all, err := s.nexthops()
	if err != nil {
		return nil, err
	}
	live := map[uint32]Nexthop{}
	s.taken = map[uint32]bool{}
	for _, n := range all {
		live[n.ID] = n
	}
	for _, n := range want.Nexthops {
		have, exists := live[n.ID]
		how := uint16(create)
		switch {
		case exists && len(n.Members) == 0 && have.Path.Link != "":
			continue
		case exists && (len(n.Members) == 0 || len(have.Members) == 0):
			fallthrough
		case slices.ContainsFunc(n.Members, func(m Member) bool { return s.taken[m.ID] }):
			s.taken[n.ID] = true
			fixes = append(fixes, fix{n.String(), func() error { return errTaken }})
			continue
		case exists: // the group has shrunk
			own := slices.DeleteFunc(slices.Clone(n.Members), func(m Member) bool { return !want.hasNexthop(m.ID) })
			whole := merge(n.Members, have.Members, own, Member.same)
			if len(whole) == len(have.Members) {
				continue
			}
			n, how = have, createOrAlter
			n.Members = whole
		default:
			n.Members = slices.DeleteFunc(slices.Clone(n.Members), func(m Member) bool { return !want.hasNexthop(m.ID) && live[m.ID].ID == 0 })
		}
		add := s.send(unix.RTM_NEWNEXTHOP, how, s.encodeNexthop(n))
		fixes = append(fixes, fix{n.String(), func() error { return s.insist(want.Link.table(), []Path{n.Path}, add) }})
	}
	return fixes, nil
}

func (s *scope) encodeNexthop(n Nexthop) rtnl.Attrs {
	m := append(rtnl.Attrs{n.Family, 0, n.Protocol, 0}, rtnl.Words(uint32(n.Path.flags()))...).PutU32(unix.NHA_ID, n.ID)
	if len(n.Members) == 0 {
		m = m.PutU32(unix.NHA_OIF, uint32(s.link.Index)).PutAddr(unix.NHA_GATEWAY, n.Path.Gateway)
		if extra := n.Path.Extra.attrs(); len(extra) > 0 {
			m = m.PutNested(unix.NHA_ENCAP, extra.Get(unix.RTA_ENCAP)).Put(unix.NHA_ENCAP_TYPE, extra.Get(unix.RTA_ENCAP_TYPE))
		}
		return m
	}
	var group []byte
	for _, member := range n.Members {
		group = append(append(group, rtnl.Words(member.ID)...), uint8(member.Weight-1), uint8((member.Weight-1)>>8), 0, 0)
	}
	m = m.Put(unix.NHA_GROUP, group)
	if n.Resilient != "" {
		m = m.PutU16(unix.NHA_GROUP_TYPE, nexthopGroupTypeRes).PutNested(nhaResGroup, n.Resilient.attrs())
	}
	return m
}
