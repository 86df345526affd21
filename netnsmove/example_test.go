package netnsmove_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// examplePod gives the test's own namespace a NIC, and returns a pod's namespace.
func examplePod(name string) string {
	pod, err := netlab.Create()
	if err == nil {
		err = (&netlab.NS{Path: "/proc/self/ns/net"}).TryIP(fmt.Sprintf(
			"link add %s type veth peer name far-%[1]s; link set %[1]s up; addr add 192.0.2.10/24 dev %[1]s", name))
	}
	if err != nil {
		log.Fatal(err)
	}
	return pod.Path
}

func Example() {
	ctx, netns := context.Background(), examplePod("eth1")

	lender, err := netnsmove.New(netnsmove.Options{})
	if err != nil {
		log.Fatal(err)
	}
	owner := netnsmove.Owner{ID: "sandbox-1", Slot: "net1"}
	loan, err := lender.Lend(ctx, netnsmove.Request{
		Device: nic.Selector{Name: "eth1"},
		Netns:  netns,
		Owner:  owner,
		Config: netnsmove.Config{Name: "net1"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(loan.Device.Name, "is", loan.Interface.Name, "with", loan.Interface.Addresses)

	// Any process can do this, at any later time.
	fmt.Println(lender.Return(ctx, owner))
	// Output:
	// eth1 is net1 with [192.0.2.10/24]
	// <nil>
}

// A driver sets a NIC aside before the pod exists, and ends what it no longer knows.
func ExampleLender_Reserve() {
	ctx, netns := context.Background(), examplePod("eth2")
	lender, _ := netnsmove.New(netnsmove.Options{})

	req := netnsmove.Request{Device: nic.Selector{Name: "eth2"}, Owner: netnsmove.Owner{ID: "claim-1"}, Labels: netnsmove.Labels{Manager: "mine"}}
	if _, err := lender.Reserve(ctx, req); err != nil {
		log.Fatal(err)
	}
	req.Owner, req.Netns = netnsmove.Owner{ID: "sandbox-1"}, netns
	var busy *netnsmove.BusyError
	if _, err := lender.Lend(ctx, req); errors.As(err, &busy) {
		fmt.Println(busy)
	}
	req.Reservation = netnsmove.Owner{ID: "claim-1"}
	loan, err := lender.Lend(ctx, req)
	fmt.Println(loan.Phase, err)

	ended, err := lender.Reconcile(ctx, func(l netnsmove.Loan) bool { return l.Labels.Manager != "mine" })
	fmt.Println(ended[0].Owner, ended[1].Owner, err)
	// Output:
	// eth2 is reserved for claim-1
	// lent <nil>
	// sandbox-1 claim-1 <nil>
}

func ExampleParseConfig() {
	_, err := netnsmove.ParseConfig([]byte(`{"routes": [{"destination": "198.18.0.1/16"}]}`))
	fmt.Println(err)
	// Output: routes[0].destination "198.18.0.1/16": has host bits set; did you mean 198.18.0.0/16?
}
