package dra

import (
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// It is not parallel, since the limit on descriptors is the whole process's.
func TestLostNICNeverPassesForLackOfDescriptors(t *testing.T) {
	rig := netlab.NewRig(t)
	rig.NIC("nic0", "", "")
	pod := rig.Pod()
	lender, err := netnsmove.New(netnsmove.Options{StateDir: t.TempDir(), Host: nic.Options{Netns: rig.Host.Path}})
	if err != nil {
		t.Fatal(err)
	}
	loan, err := lender.Lend(t.Context(), netnsmove.Request{
		Device: nic.Selector{Name: "nic0"}, Netns: pod.Path, Owner: netnsmove.Owner{ID: "pod", Slot: "nic0"},
	})
	if err != nil {
		t.Fatal(err)
	}
	pod.IP(t, "link del nic0")
	var d Driver
	d.lender.Store(lender)
	for more := range 30 {
		restore := netlab.LeaveDescriptors(t, more)
		verdict := d.verify(t.Context(), &record{Sandbox: sandbox{ID: "pod"}}, claimedNIC{Name: "nic0"}, []netnsmove.Loan{loan})
		restore()
		if verdict == nil {
			t.Errorf("the NIC passed with %d descriptors to spare", more)
		}
	}
}
