package netnsmove_test

import (
	"fmt"
	"testing"
)

// manyRoutes is enough for a dump of many packets.
const manyRoutes = 1100

// Table 511 comes after the main one in a dump.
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

func TestRouteThatCannotLoseItsSourceStopsTheLoan(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.Host.IP(t, "route add 198.19.6.0/24 via 203.0.113.1; route append 198.19.6.0/24 via 203.0.113.1 src 192.0.2.10")
	restored := n.remember()
	_, err := n.Lend(t.Context(), n.request("nic0"))
	expectError(t, err, nil, "198.19.6.0/24", "the same as another")
	restored()
}
