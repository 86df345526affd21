package nic_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/nic"
)

// watch starts a Watch whose callback blocks until the test takes the report.
func watch(t *testing.T, opts nic.Options) func() []nic.Device {
	reports, done := make(chan []nic.Device), make(chan error)
	go func() {
		done <- nic.Watch(t.Context(), opts, func(devices []nic.Device) {
			select {
			case reports <- devices:
			case <-t.Context().Done():
			}
		})
	}()
	t.Cleanup(func() { wantError(t, <-done, context.Canceled) })
	return func() []nic.Device {
		t.Helper()
		select {
		case devices := <-reports:
			return devices
		case <-time.After(time.Minute):
			t.Fatal("no report came")
			return nil
		}
	}
}

func byName(devices []nic.Device, name string) nic.Device {
	if i := slices.IndexFunc(devices, func(d nic.Device) bool { return d.Name == name }); i >= 0 {
		return devices[i]
	}
	return nic.Device{}
}

func TestWatch(t *testing.T) {
	netlab.CheckLeaks(t)
	n := newNode(t, "nic0")
	next := watch(t, n.opts)
	same(t, "at first", true, byName(next(), "nic0").Carrier)
	for _, step := range []struct {
		ns     *netlab.NS
		script string
		done   func(nic.Device) bool
	}{
		{n.Host, "link set nic0 down; link set nic0 name rail0; link set rail0 up", func(d nic.Device) bool { return d.Carrier }},
		{n.Switch, "link set sw-nic0 down", func(d nic.Device) bool { return d.Up && !d.Carrier }},
		{n.Switch, "link set sw-nic0 up", func(d nic.Device) bool { return d.Carrier }},
		{n.Host, "addr add 192.0.2.10/24 dev rail0", func(d nic.Device) bool { return len(d.Addresses) == 1 }},
		{n.Host, "route replace default via 192.0.2.1", func(d nic.Device) bool { return d.Protected != "" }},
		{n.Host, "route del default", func(d nic.Device) bool { return d.Lendable() }},
		{n.Host, "link set rail0 netns " + n.Switch.Path, func(d nic.Device) bool { return d.Index == 0 }},
	} {
		step.ns.IP(t, step.script)
		for !step.done(byName(next(), "rail0")) {
			t.Logf("%q has not shown yet", step.script)
		}
	}
}

func TestWatchReportsOnlyChanges(t *testing.T) {
	n := newNode(t)
	next := watch(t, n.opts)
	// The receiver owns a report, so changing it must not look like news.
	byName(next(), "mgmt0").Addresses[0] = prefixes("192.0.2.1/32")[0]
	n.Host.IP(t, "link set mgmt0 alias uplink; route add default via 203.0.113.2 metric 9; route add 198.18.0.0/24 dev mgmt0")
	time.Sleep(300 * time.Millisecond) // long enough for a wrong report; a slow machine only weakens the test
	n.Host.IP(t, "link set mgmt0 mtu 1400")
	same(t, "MTU in the next report", 1400, byName(next(), "mgmt0").MTU)
}

func TestWatchSurvivesOverflow(t *testing.T) {
	n := newNode(t)
	var flood strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&flood, "link set mgmt0 mtu %d\n", 2000+i)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var seen []int
	err := nic.Watch(ctx, n.opts, func(devices []nic.Device) {
		switch seen = append(seen, byName(devices, "mgmt0").MTU); len(seen) {
		case 1: // Nothing reads the socket meanwhile.
			n.Host.IP(t, flood.String())
		case 2:
			n.Host.IP(t, "link set mgmt0 mtu 9000")
		default:
			cancel()
		}
	})
	wantError(t, err, context.Canceled)
	same(t, "reports", []int{1500, 4999, 9000}, seen)
}
