package netnsmove_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/killer"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

// The owner of a route that borrows nic0's address changes it just before each of a
// call's requests to change a route: long after the call has read it, and within the very last moment.
func TestRouteChangesUnderACall(t *testing.T) {
	t.Parallel()
	once := netlab.Build(t, "./testdata/once")
	const (
		first  = "route add 198.18.1.0/24 via 203.0.113.1 src 192.0.2.10;"
		second = "route add 198.18.2.0/24 via 203.0.113.1 src 192.0.2.10;"
	)
	for name, c := range map[string]struct{ verb, change, want string }{
		"lend, new gateway":     {"lend", "route replace 198.18.2.0/24 via 203.0.113.2", "route add 198.18.2.0/24 via 203.0.113.2"},
		"lend, withdrawn":       {"lend", "route del 198.18.2.0/24", ""},
		"lend, source kept":     {"lend", "route replace 198.18.2.0/24 via 203.0.113.2 src 192.0.2.10", "route add 198.18.2.0/24 via 203.0.113.2 src 192.0.2.10"},
		"lend, new route":       {"lend", "route add 198.18.3.0/24 via 203.0.113.2 src 192.0.2.10", second + "route add 198.18.3.0/24 via 203.0.113.2 src 192.0.2.10"},
		"return, new gateway":   {"return", "route replace 198.18.2.0/24 via 203.0.113.2", "route add 198.18.2.0/24 via 203.0.113.2"},
		"return, withdrawn":     {"return", "route del 198.18.2.0/24", ""},
		"return, new MTU":       {"return", "route replace 198.18.2.0/24 via 203.0.113.1 mtu 1300", "route add 198.18.2.0/24 via 203.0.113.1 mtu 1300 src 192.0.2.10"},
		"return, another first": {"return", "route prepend 198.18.2.0/24 via 203.0.113.2", second + "route prepend 198.18.2.0/24 via 203.0.113.2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for request := 1; request <= 2; request++ {
				n := newNode(t)
				n.Host.IP(t, first+c.want)
				restored := n.remember()
				n.Host.IP(t, "addr del 192.0.2.10/24 dev nic0; addr add 192.0.2.10/24 brd + dev nic0") // which deletes its borrowers
				_ = n.Host.TryIP("route del 198.18.2.0/24")
				n.Host.IP(t, first+second)
				if c.verb == "return" {
					n.lend(n.request("nic0"))
				}
				due, changed := killer.Nth(request, killer.Sends(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)), false
				result := n.runKilled(once, c.verb, n.request("nic0"), func(call killer.Call) bool {
					if due(call) {
						changed = n.Host.TryIP(c.change) == nil
					}
					return false
				})
				if result.ExitCode != 0 || !changed {
					t.Fatalf("changed before request %d: %t; exit %d: %s", request, changed, result.ExitCode, result.Stderr)
				}
				n.giveBack(n.request("nic0").Owner)
				restored()
			}
		})
	}
}
