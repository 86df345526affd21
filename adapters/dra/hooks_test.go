package dra

import (
	"errors"
	"syscall"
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
	var usual syscall.Rlimit
	if err := errors.Join(err, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual)); err != nil {
		t.Fatal(err)
	}
	pod.IP(t, "link del nic0")
	var d Driver
	d.lender.Store(lender)
	for most := range uint64(100) {
		lowered := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: most, Max: usual.Max})
		verdict := d.verify(t.Context(), &record{Sandbox: sandbox{ID: "pod"}}, claimedNIC{Name: "nic0"}, []netnsmove.Loan{loan})
		if err := errors.Join(lowered, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual)); err != nil {
			t.Fatal(err)
		}
		if verdict == nil {
			t.Errorf("the NIC passed with a limit of %d descriptors", most)
		}
	}
}
