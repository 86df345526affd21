package main

import (
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/lendtest"
)

func TestMain(m *testing.M) { lendtest.Main(m) }

func TestQuickstart(t *testing.T) {
	// The machine has a nic0 of its own, which the program must leave alone.
	node := lendtest.NewNode(t)
	node.AddNIC("nic0", "198.51.100.10/24", "")
	machine := node.Host.Remember(t)

	out, err := netlab.At(t, node.Host.Path).Command(netlab.Build(t, ".")).CombinedOutput()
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
