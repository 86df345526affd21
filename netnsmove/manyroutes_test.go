package netnsmove_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/killer"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/netnsmove"
)

// manyRoutes is enough for a NIC to move while the host's routes are being read.
const manyRoutes = 1100

// foundLate has what only that reading finds: routes that borrow nic0's
// addresses, and those that come behind its own.
const foundLate = `addr add 198.51.100.9/24 dev nic0
	route add 198.19.1.0/24 via 203.0.113.1 src 192.0.2.10 mtu 1300
	route add 198.19.2.0/24 src 198.51.100.9 nexthop via 203.0.113.1 nexthop via 203.0.113.2 weight 3
	route add 198.19.3.0/24 via 192.0.2.1; route append 198.19.3.0/24 via 203.0.113.1 src 192.0.2.10
	route add 198.19.4.0/24 via 203.0.113.2; route append 198.19.4.0/24 via 203.0.113.1 src 192.0.2.10
	route add 198.19.5.0/24 via 192.0.2.1; route append 198.19.5.0/24 via 203.0.113.1`

// A big main table is read apart from the others, of which 511 comes after it in a dump.
func TestManyRoutesInManyTables(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.NIC("nic1", "192.0.2.20/24", "")
	n.ManyRoutes(manyRoutes)
	for _, table := range []int{9, 254, 510, 511} {
		n.Host.IP(t, fmt.Sprintf(`route add 198.19.0.0/24 via 192.0.2.1 dev nic0 table %d
			route add 198.19.1.0/24 via 192.0.2.1 dev nic1 src 192.0.2.10 table %[1]d`, table))
	}
	restored := n.remember()
	first, second := n.lend(n.request("nic0")), n.lend(n.request("nic1"))
	n.giveBack(second.Owner)
	n.giveBack(first.Owner)
	restored()
}

// routeFacts returns the host's IPv4 routes, less the many.
func (n *node) routeFacts() oracle.State {
	state, err := oracle.Settle(n.Host.Path)
	must(n.t, err)
	return slices.DeleteFunc(state, func(fact string) bool {
		return !strings.HasPrefix(fact, "route") || strings.Contains(fact, "inet6") || strings.Contains(fact, " 198.18.")
	})
}

// routesWithoutNIC returns the routes that a small host with foundLate has while nic0 is out.
func routesWithoutNIC(t *testing.T) oracle.State {
	n := newNode(t)
	n.configure(foundLate)
	n.lend(n.request("nic0"))
	return n.routeFacts()
}

func newLargeNode(t *testing.T) *node {
	n := newNode(t)
	n.ManyRoutes(manyRoutes)
	n.configure(foundLate)
	return n
}

func (n *node) expectRouteFacts(want oracle.State) {
	n.t.Helper()
	if diff := oracle.Diff(want, n.routeFacts()); diff != "" {
		n.t.Errorf("the host's routes differ:\n%s", diff)
	}
}

func TestManyRoutesChangeNothingAboutALoan(t *testing.T) {
	t.Parallel()
	n := newLargeNode(t)
	restored := n.remember()
	loan := n.lend(n.request("nic0"))
	n.expectRouteFacts(routesWithoutNIC(t))
	n.giveBack(loan.Owner)
	restored()
}

func TestRouteFoundLateStopsTheLoan(t *testing.T) {
	t.Parallel()
	n := newLargeNode(t)
	n.configure("route add 198.19.6.0/24 via 203.0.113.1; route append 198.19.6.0/24 via 203.0.113.1 src 192.0.2.10")
	restored := n.remember()
	_, err := n.Lend(t.Context(), n.request("nic0"))
	expectError(t, err, nil, "198.19.6.0/24", "the same as another")
	restored()
}

func isMove() func(killer.Call) bool { return killer.Sends(unix.NETLINK_ROUTE, unix.RTM_SETLINK) }

// killLend ends a loan of nic0 while its record lacks the routes of foundLate.
func (n *node) killLend(once string, moved bool) {
	n.t.Helper()
	move, seen := isMove(), false
	result := n.runKilled(once, "lend", n.request("nic0"), func(c killer.Call) bool {
		kill := seen || !moved && move(c)
		seen = move(c)
		return kill
	})
	record, err := os.ReadFile(n.recordPath(n.loans()[0].ID))
	if !result.Killed || n.pod.HasLink(n.t, "net1") != moved || !strings.Contains(string(record), `"partial"`) {
		n.t.Fatalf("killed: %v, at %s, with the record %s (%v)", result.Killed, result.Call, record, err)
	}
}

func TestAfterACrashWithRoutesUnread(t *testing.T) {
	t.Parallel()
	once, without := netlab.Build(t, "./testdata/once"), routesWithoutNIC(t)
	owner := netnsmove.Owner{ID: "sandbox", Slot: "net1"}
	t.Run("the NIC is no more", func(t *testing.T) {
		n := newLargeNode(t)
		n.killLend(once, true)
		n.pod.IP(t, "link del net1")
		n.giveBack(owner)
		n.expectRouteFacts(without)
	})
	t.Run("forgotten in the pod", func(t *testing.T) {
		n := newLargeNode(t)
		n.killLend(once, true)
		must(t, n.Forget(t.Context(), n.loans()[0].ID))
		n.expectRouteFacts(without)
	})
	t.Run("forgotten before it left", func(t *testing.T) {
		n := newLargeNode(t)
		restored := n.remember()
		n.killLend(once, false)
		must(t, n.Forget(t.Context(), n.loans()[0].ID))
		restored()
	})
	t.Run("its return is cut short too", func(t *testing.T) {
		n := newNode(t)
		n.NIC("nic1", "198.51.100.10/24", "")
		n.ManyRoutes(manyRoutes)
		n.configure("route add 198.19.1.0/24 via 198.51.100.1 src 192.0.2.10")
		restored := n.remember()
		n.killLend(once, true)
		other := n.lend(n.request("nic1"))
		if !n.runKilled(once, "return", n.request("nic0"), isMove()).Killed {
			t.Fatal("the return was not killed")
		}
		n.giveBack(other.Owner)
		n.giveBack(owner)
		restored()
	})
	// The second NIC takes away routes that the first record has yet to read.
	for name, firstHome := range map[string]bool{"another loan outlasts it": true, "another loan comes and goes": false} {
		t.Run(name, func(t *testing.T) {
			n := newLargeNode(t)
			n.NIC("nic1", "192.0.2.20/24", "")
			n.configure(`route add 198.19.7.0/24 via 192.0.2.1 dev nic1 src 192.0.2.10
				route add 198.19.8.0/24 via 192.0.2.1 dev nic0 src 192.0.2.20
				route add 198.19.9.0/24 src 192.0.2.10 nexthop via 192.0.2.1 dev nic1 nexthop via 203.0.113.1`)
			restored := n.remember()
			n.killLend(once, true)
			order := []netnsmove.Owner{owner, n.lend(n.request("nic1")).Owner}
			if !firstHome {
				slices.Reverse(order)
			}
			n.giveBack(order[0])
			n.giveBack(order[1])
			restored()
		})
	}
}
