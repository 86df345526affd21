package ipstate

import (
	"net/netip"
	"strings"
	"testing"
)

// route makes a route of words: a letter is a path through that link, and "src" and "mtu" are options.
func route(words string) Route {
	r := Route{Destination: netip.MustParsePrefix("198.18.0.0/16")}
	for word := range strings.FieldsSeq(words) {
		switch word {
		case "src":
			r.Source = netip.MustParseAddr("192.0.2.10")
		case "mtu":
			r.MTU = 1300
		case "v6":
			r.Destination = netip.MustParsePrefix("2001:db8::/32")
		default:
			r.Paths = append(r.Paths, Path{Link: word})
		}
	}
	return r
}

func routes(list string) (all []Route) {
	for words := range strings.SplitSeq(list, ",") {
		all = append(all, route(words))
	}
	return all
}

func TestWhatLinkAContributes(t *testing.T) {
	for _, c := range []struct {
		want, live string
		holds      bool
	}{
		{"a", "a", true},
		{"a", "b", false},
		{"a", "a mtu", false},
		{"a v6", "a v6 mtu", true},
		{"a b", "b", false},
		{"a b", "a b c mtu", true},
		{"a b src", "a b", false},
		{"b src", "b", false},
		{"b src", "b src mtu", true},
		{"b src", "c src", false},
	} {
		if got := route(c.live).holds(route(c.want), "a"); got != c.holds {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestRemainderWithoutLinkA(t *testing.T) {
	for _, c := range []struct {
		whole, live string
		index       int
	}{
		{"a", "a, b", -1},
		{"a b", "c, a", -1},
		{"a b", "c, b", 1},
		{"a b c", "b, b c", 1},
		{"a b mtu", "b, b mtu", 1},
		{"b src", "b mtu, b", 1},
	} {
		if got := route(c.whole).remainderAmong(routes(c.live), "a"); got != c.index {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestMerge(t *testing.T) {
	for _, c := range [][4]string{ // order, have, add, result
		{"abc", "bc", "a", "abc"},
		{"abc", "cx", "a", "acx"},
		{"abc", "b", "", "b"},
		{"aba", "b", "aa", "aba"},
		{"", "b", "ab", "ba"},
	} {
		if got := merge([]byte(c[0]), []byte(c[1]), []byte(c[2]), func(a, b byte) bool { return a == b }); string(got) != c[3] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}
