package ipstate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Difference is one item that two states do not agree on.
type Difference struct {
	// Item names it, such as "link mtu" or "address 192.0.2.10/24".
	Item string `json:"item"`
	// Before and After describe it, and are empty where it is absent.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

func (d Difference) String() string {
	switch {
	case d.After == "":
		return "- " + d.Item
	case d.Before == "":
		return "+ " + d.Item
	}
	return fmt.Sprintf("~ %s: %s -> %s", d.Item, d.Before, d.After)
}

// Diff compares two states, and returns the differences sorted by item. It
// ignores carrier and how much of a lifetime is left. A nil State is empty.
func Diff(before, after *State) (differences []Difference) {
	b, a := before.items(), after.items()
	both := maps.Clone(b)
	maps.Copy(both, a)
	for _, item := range slices.Sorted(maps.Keys(both)) {
		if b[item] != a[item] {
			differences = append(differences, Difference{Item: item, Before: b[item], After: a[item]})
		}
	}
	return differences
}

type items map[string]string

func put[T any](to items, name string, value T) {
	text, _ := json.Marshal(value) // plain data always encodes
	for to[name] != "" {
		name += " again"
	}
	to[name] = string(text)
}

func putEach[T any](to items, kind string, values map[string]T) {
	for key, value := range values {
		put(to, kind+" "+key, value)
	}
}

// items flattens a state into named, comparable texts.
func (s *State) items() items {
	all := items{}
	if s == nil {
		return all
	}
	l := s.Link
	putEach(all, "link", map[string]string{
		"name": l.Name, "alias": l.Alias, "altnames": strings.Join(slices.Sorted(slices.Values(l.AltNames)), " "),
		"mac": l.MAC, "broadcast": l.Broadcast, "master": l.Master,
	})
	putEach(all, "link", map[string]bool{"up": l.Up, "protodown": l.ProtoDown})
	putEach(all, "link", map[string]uint32{"flags": l.Flags, "mode": uint32(l.Mode), "xdp": l.XDP})
	put(all, "link token", l.Token)
	for _, n := range l.numbers() {
		put(all, "link "+n.name, *n.value)
	}
	finite := func(seconds uint32) uint32 {
		if seconds == Forever {
			return Forever
		}
		return min(seconds, 1)
	}
	for _, a := range s.Addresses {
		a.Tentative = false
		if t := a.Lifetime; t != nil {
			a.Lifetime = &Lifetime{Valid: finite(t.Valid), Preferred: finite(t.Preferred)}
		}
		put(all, "address "+a.String(), a)
	}
	for _, r := range s.Routes {
		r.Expires, r.Order = finite(r.Expires), r.Order[:min(len(r.Order), 1)]
		put(all, "route "+r.String(), r)
	}
	for _, n := range s.Nexthops {
		put(all, n.String(), n)
	}
	for _, r := range s.Rules {
		put(all, "rule "+r.String(), r)
	}
	for _, n := range s.Neighbors {
		put(all, "neighbor "+n.String(), n)
	}
	for _, group := range s.Multicast {
		put(all, "multicast "+group, true)
	}
	for _, q := range s.Qdiscs {
		put(all, q.String(), q)
	}
	putEach(all, "sysctl", s.Sysctls)
	putEach(all, "feature", s.Ethtool.Features)
	putEach(all, "private flag", s.Ethtool.PrivateFlags)
	putEach(all, "ethtool", s.Ethtool.Settings)
	return all
}
