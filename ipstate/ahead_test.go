package ipstate_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/ipstate"
)

func newLargeHost(t *testing.T, script string) (*netlab.NS, *ipstate.Namespace) {
	rig := netlab.NewRig(t)
	rig.ManyRoutes(1100)
	return hostOn(t, rig, script)
}

// Whether or not a capture goes ahead, it ends as a whole one.
func TestCaptureAhead(t *testing.T) {
	const borrower = "route add 198.19.1.0/24 via 203.0.113.1 src 192.0.2.10\n"
	for name, c := range map[string]struct {
		script  string
		partial bool
	}{
		"plain":                      {"", true},
		"ahead of an equal":          {"route add 192.0.0.0/24 via 192.0.2.1; route append 192.0.0.0/24 via 203.0.113.1", true},
		"partly covered":             {"route add 198.19.2.0/24 via 192.0.2.1; route add 198.19.2.0/25 via 203.0.113.1", true},
		"a default in its table":     {"route add default via 192.0.2.1 table 9; route add 198.19.2.0/24 via 203.0.113.1 src 192.0.2.10 table 9", true},
		"a table after the main one": {"rule add table 511 pref 9; route add 198.19.2.0/24 via 203.0.113.1 src 192.0.2.10 table 511", true},
		"behind an equal":            {"route add 198.19.2.0/24 via 203.0.113.1; route append 198.19.2.0/24 via 192.0.2.1", false},
		"behind a better metric":     {"route add 198.19.2.0/24 via 203.0.113.1; route add 198.19.2.0/24 via 192.0.2.1 metric 5", false},
		"hidden by a rule":           {"route add 192.0.2.0/24 via 203.0.113.1 table 9; rule add to 192.0.2.0/24 table 9", false},
		"multipath":                  {"route add 198.19.2.0/24 nexthop via 203.0.113.1 nexthop via 192.0.2.1", false},
		"a default route":            {"route add default via 192.0.2.1 metric 9", false},
		"a nexthop object":           {"nexthop add id 7 via 192.0.2.1 dev nic0", false},
		"dead routes passed over":    {"sysctl ipv4/conf/mgmt0/ignore_routes_with_linkdown=1", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, ns := newLargeHost(t, borrower+c.script)
			before, whole, away := oracle.Remember(t, host.Path), capture(t, ns), netlab.NewNS(t)
			for _, crash := range []bool{false, true} {
				state, err := ns.CaptureWith("nic0", ipstate.CaptureOptions{Ahead: true})
				must(t, err)
				if state.Partial != c.partial {
					t.Errorf("partial is %v", state.Partial)
				}
				must(t, ns.Detach(state))
				host.IP(t, "link set nic0 netns "+away.Path)
				if crash {
					state = throughJSON(t, state)
				}
				saved := false
				must(t, ns.Complete(state, func() error {
					saved = true
					return nil
				}))
				if diff := ipstate.Diff(whole, state); len(diff) > 0 || saved != c.partial || state.Partial {
					t.Errorf("saved %v, partial %v, differences: %v", saved, state.Partial, diff)
				}
				away.IP(t, "link set nic0 netns "+host.Path)
				_, err = ns.Restore("nic0", state)
				must(t, err)
				before.Expect(t)
			}
		})
	}
}

func TestPartialStateOfALinkThatStays(t *testing.T) {
	host, ns := newLargeHost(t, "route add 198.19.1.0/24 via 203.0.113.1 src 192.0.2.10")
	before := oracle.Remember(t, host.Path)
	state, err := ns.CaptureWith("nic0", ipstate.CaptureOptions{Ahead: true})
	must(t, err)
	if _, err := ns.Restore("nic0", state); err == nil || !strings.Contains(err.Error(), "Complete") {
		t.Errorf("got %v", err)
	}
	must(t, ns.Complete(state, nil))
	before.Expect(t)
}

func TestPrefetch(t *testing.T) {
	host, ns := newHost(t, "sysctl ipv4/conf/nic0/arp_filter=1; ethtool nic0 gso off; qdisc add dev nic0 root handle 1: pfifo; maddr add 01:00:5e:00:01:01 dev nic0")
	want := capture(t, ns)
	for _, links := range [][]string{{"mgmt0", "nic0"}, {"mgmt0", "", "nic9", "../conf/nic0"}} {
		early := ns.Prefetch(links...)
		got, err := ns.CaptureWith("nic0", ipstate.CaptureOptions{Prefetched: early})
		must(t, err)
		if diff := ipstate.Diff(want, got); len(diff) > 0 {
			t.Errorf("with %q prefetched: %v", links, diff)
		}
	}
	early := ns.Prefetch("nic0")
	host.IP(t, "sysctl ipv4/conf/nic0/arp_filter=0")
	netlab.Eventually(t, func() error {
		got, err := ns.CaptureWith("nic0", ipstate.CaptureOptions{Prefetched: early})
		if err == nil && got.Sysctls["ipv4.conf.arp_filter"] != "0" {
			err = errors.New("what was prefetched does not lapse")
		}
		return err
	})
}

func TestSourceThatOnlyALocalRouteAllows(t *testing.T) {
	host, ns := newHost(t, "route add local 198.19.0.0/24 dev lo; route add 198.18.0.0/24 via 192.0.2.1 src 198.19.0.5")
	before, state := oracle.Remember(t, host.Path), capture(t, ns)
	host.IP(t, "addr flush dev nic0")
	_, err := ns.Restore("nic0", state)
	must(t, err)
	before.Expect(t)
}
