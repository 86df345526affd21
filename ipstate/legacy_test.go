package ipstate_test

//lint:file-ignore SA1019 This file tests the deprecated API.

import (
	"errors"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/ipstate"
)

// This is the sequence that the first release documents for CaptureOptions.Ahead.
func TestReleasedWayToCapture(t *testing.T) {
	host, ns := newHost(t, "sysctl ipv4/conf/nic0/arp_filter=1; route add 198.19.1.0/24 via 203.0.113.1 src 192.0.2.10")
	before, away := oracle.Remember(t, host.Path), netlab.NewNS(t)
	state, err := ns.CaptureWith("nic0", ipstate.CaptureOptions{Ahead: true, Prefetched: ns.Prefetch("mgmt0", "nic0")})
	must(t, err)
	must(t, ns.Detach(state))
	host.IP(t, "link set nic0 netns "+away.Path)
	must(t, ns.Complete(state, func() error { return errors.New("a whole state needs no saving") }))
	away.IP(t, "link set nic0 netns "+host.Path)
	_, err = ns.Restore("nic0", state)
	must(t, err)
	before.Expect(t)
}

func TestPartialStateMustBeCompleted(t *testing.T) {
	_, ns := newHost(t, "")
	state := capture(t, ns)
	state.Partial = true
	if _, err := ns.Restore("nic0", state); err == nil {
		t.Error("a partial state was restored")
	}
	must(t, ns.Complete(state, nil))
	_, err := ns.Restore("nic0", state)
	must(t, err)
}

// Each line is as the first release wrote it. Resume must redo that item and no other.
func TestResumeReadsTheFirstReleasesText(t *testing.T) {
	const configured = `link set nic0 alias 'a: b' mtu 9000; sysctl ipv4/conf/nic0/arp_filter=1; ethtool nic0 gso off
		addr add 192.0.2.11/32 dev nic0; route add 198.18.0.0/24 via 192.0.2.1; route add 198.18.0.0/24 via 192.0.2.1 metric 5
		neigh add 192.0.2.77 lladdr 02:00:00:00:00:77 dev nic0 nud permanent; maddr add 01:00:5e:00:01:01 dev nic0
		qdisc add dev nic0 root handle 1: htb; class add dev nic0 parent 1: classid 1:2 htb rate 1mbit`
	for _, c := range []struct {
		undo  string
		lines []string
	}{
		{"link set nic0 alias x", []string{`alias "a: b": invalid argument`}},
		{"link property add dev nic0 altname x", []string{"no altname x: operation not permitted"}},
		{"sysctl ipv4/conf/nic0/arp_filter=0", []string{"sysctl ipv4.conf.arp_filter=1"}},
		{"ethtool nic0 gso on", []string{"ethtool features tx-generic-segmentation=false: device or resource busy"}},
		{"addr del 192.0.2.11/32 dev nic0", []string{"address 192.0.2.11/32: file exists"}},
		{"route del 198.18.0.0/24 metric 5", []string{"route 198.18.0.0/24 via 192.0.2.1 dev nic0 metric 5: network is down"}},
		{"neigh del 192.0.2.77 dev nic0", []string{"neighbor 192.0.2.77: no buffer space available"}},
		{"maddr del 01:00:5e:00:01:01 dev nic0", []string{"multicast 01:00:5e:00:01:01"}},
		{"qdisc del dev nic0 root", []string{"qdisc htb 1:: invalid argument", "class htb 1:2: no such file or directory"}},
	} {
		t.Run(c.lines[0], func(t *testing.T) {
			const later = "link set nic0 txqueuelen 9; route del 198.18.0.0/24 metric 0;"
			host, ns := newHost(t, configured)
			state := capture(t, ns)
			host.IP(t, later)
			want := oracle.Remember(t, host.Path)
			host.IP(t, c.undo)
			_, err := ns.Resume("nic0", state, c.lines)
			must(t, err)
			want.Expect(t)
		})
	}
}
