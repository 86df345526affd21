package netnsmove_test

import (
	"fmt"
	"testing"

	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func BenchmarkLendAndReturn(b *testing.B) {
	for _, others := range []int{0, 64} {
		b.Run(fmt.Sprint(others, " other loans"), func(b *testing.B) {
			n := newNode(b)
			n.Host.IP(b, "route add 198.18.0.0/16 via 192.0.2.1")
			elsewhere := n.Pod()
			for i := range others {
				name := fmt.Sprint("vf", i)
				n.NIC(name, fmt.Sprintf("198.19.%d.10/24", i), "")
				n.lend(netnsmove.Request{Device: nic.Selector{Name: name}, Netns: elsewhere.Path, Owner: netnsmove.Owner{ID: name}})
			}
			b.ReportAllocs()
			for b.Loop() {
				n.giveBack(n.lend(n.request("nic0")).Owner)
			}
		})
	}
}
