package ipstate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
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
	b, a := describe(before), describe(after)
	both := maps.Clone(b)
	maps.Copy(both, a)
	for _, item := range slices.Sorted(maps.Keys(both)) {
		if b[item] != a[item] {
			differences = append(differences, Difference{Item: item, Before: b[item], After: a[item]})
		}
	}
	return differences
}

// description is a state as named texts that can be compared.
type description map[string]string

func describe(s *State) description {
	all := description{}
	if s != nil {
		for _, row := range parts() {
			row.part.describe(s, all)
		}
	}
	return all
}

// put adds one item to a description.
func put[T any](to description, name string, value T) {
	text, _ := json.Marshal(value) // plain data always encodes
	for to[name] != "" {
		name += " again"
	}
	to[name] = string(text)
}

func putEach[T any](to description, kind string, values map[string]T) {
	for key, value := range values {
		put(to, kind+" "+key, value)
	}
}
