package main

import (
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
)

func TestMain(m *testing.M) { netlab.Main(m) }

func TestQuickstart(t *testing.T) {
	// The machine has a nic0 of its own, which the program must leave alone.
	rig := netlab.NewRig(t)
	rig.NIC("nic0", "198.51.100.10/24", "")
	machine := oracle.Remember(t, rig.Host.Path)

	out, err := rig.Host.Command(netlab.Build(t, ".")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for text, want := range map[string]int{
		"link      nic0 mtu 9000":               2,
		"link      net1 mtu 9000":               1,
		"address   192.0.2.10/24":               3,
		"198.18.0.0/15 via 192.0.2.1 metric 50": 3,
		"neighbour 192.0.2.77":                  3,
		`"hello, 192.0.2.10"`:                   1,
		"Differences from before the loan: 0\n": 1,
	} {
		if got := strings.Count(string(out), text); got != want {
			t.Errorf("%q appears %d times, want %d, in:\n%s", text, got, want, out)
		}
	}
	machine.Expect(t)
}
