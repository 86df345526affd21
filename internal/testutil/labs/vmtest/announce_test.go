package vmtest

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/labs/vm"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/netnsmove"
)

func TestAnnouncedWhenCarrierIsLate(t *testing.T) {
	// The kernel's three tries are a second apart, too few for an emulated machine.
	setUp := func(t *testing.T) (*rig, netnsmove.Request) {
		r := newRig(t, vm.Virtio)
		r.ip("sysctl ipv4/neigh/DEV/mcast_solicit=30; nexthop del id 7") // a return would wait for the nexthop
		req := r.request()
		req.Config.WaitForCarrier, req.Config.Sysctls = "", map[string]string{"ipv4.neigh.mcast_solicit": "30"}
		return r, req
	}
	t.Run("SetAddressing", func(t *testing.T) {
		r, req := setUp(t)
		r.lend(req)
		r.expectLateAnnouncement(r.pod, "net1", "203.0.113.10", func() {
			_, err := r.SetAddressing(t.Context(), req.Owner, netnsmove.Addressing{Addresses: []string{"203.0.113.10/24"}})
			must(t, err)
		})
		r.giveBack()
	})
	t.Run("Return", func(t *testing.T) {
		r, req := setUp(t)
		req.Config.Carry = netnsmove.CarryNone // so the pod announces nothing
		r.lend(req)
		r.expectLateAnnouncement(r.pod, "net1", "192.0.2.10", func() { must(t, r.Return(t.Context(), req.Owner)) })
	})
	t.Run("Lend", func(t *testing.T) {
		r, req := setUp(t)
		r.expectLateAnnouncement(r.host, r.nic.Name, "192.0.2.10", func() { r.lend(req) })
		r.giveBack()
	})
}

// expectLateAnnouncement runs change while the NIC, which is called link in ns, has just lost
// its carrier. The far end must hear of addr when the carrier is back.
func (r *rig) expectLateAnnouncement(ns *netlab.NS, link, addr string, change func()) {
	r.t.Helper()
	setCarrier := func(on bool, flag uint32) {
		guest.SetCarrier(r.t, r.nic, on)
		netlab.Eventually(r.t, func() error {
			if flags := ns.Link(r.t, link).RawFlags; (flags&flag != 0) != on {
				return fmt.Errorf("%s still has the flags %#x", link, flags)
			}
			return nil
		})
	}
	// An older kernel acts on one loss of carrier a second, so the first loss delays the next.
	setCarrier(false, unix.IFF_RUNNING)
	setCarrier(true, unix.IFF_RUNNING)
	setCarrier(false, unix.IFF_LOWER_UP)
	change()
	tap := r.far.Tap(r.t, r.nic.Peer)
	time.Sleep(1200 * time.Millisecond) // until it has acted on that one too
	guest.SetCarrier(r.t, r.nic, true)
	tap.WaitAnnounced(r.t, addr)
}
