package ipstate_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/niclend/niclend/ipstate"
)

// Protect a link's state across anything that would wipe it.
func Example() {
	host, err := ipstate.Open("")
	if err != nil {
		log.Fatal(err)
	}
	defer host.Close()
	state, err := host.Capture("lo")
	if err != nil {
		log.Fatal(err)
	}

	// ... move the link away and back ...

	if _, err := host.Restore("lo", state); err != nil {
		log.Fatal(err)
	}
	now, _ := host.Capture("lo")
	fmt.Println(len(ipstate.Diff(state, now)), "differences")
	// Output: 0 differences
}

func ExampleDiff() {
	before := &ipstate.State{
		Link:      ipstate.Link{Name: "eth1", MTU: 9000},
		Addresses: []ipstate.Address{{Prefix: netip.MustParsePrefix("192.0.2.10/24")}},
	}
	after := &ipstate.State{Link: ipstate.Link{Name: "eth1", MTU: 1500}}
	for _, d := range ipstate.Diff(before, after) {
		fmt.Println(d)
	}
	// Output:
	// - address 192.0.2.10/24
	// ~ link mtu: 9000 -> 1500
}
