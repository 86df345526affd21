package netlab

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// Rig is a host whose NICs are veths cabled to a switch.
type Rig struct {
	Host, Switch *NS

	t testing.TB
}

// NewRig makes a host with mgmt0 at 203.0.113.10/24 and a default route by the
// switch at 203.0.113.1. Tests with a rig each can run in parallel.
func NewRig(t testing.TB) *Rig {
	t.Helper()
	return NewRigOn(t, NewNS(t))
}

// NewRigOn is NewRig with a given host. With Current, /sys shows the NICs and
// plain system calls reach them, but only one such test can run at a time.
func NewRigOn(t testing.TB, host *NS) *Rig {
	t.Helper()
	r := &Rig{Host: host, Switch: NewNS(t), t: t}
	r.NIC("mgmt0", "203.0.113.10/24", "203.0.113.1/24")
	r.Host.IP(t, "route add default via 203.0.113.1")
	return r
}

// NIC adds a host NIC that is up, cabled to port sw-NAME of the switch. Either
// address may be empty.
func (r *Rig) NIC(name, hostAddr, farAddr string) {
	r.t.Helper()
	port := "sw-" + name
	r.cable(r.Host, name, port)
	if hostAddr != "" {
		r.Host.IP(r.t, fmt.Sprintf("addr add %s brd + dev %s", hostAddr, name))
	}
	if farAddr != "" {
		r.Switch.IP(r.t, fmt.Sprintf("addr add %s dev %s", farAddr, port))
	}
}

// ManyRoutes gives the host that many routes through its uplink, to single addresses from 198.18.0.0 up.
func (r *Rig) ManyRoutes(count int) {
	r.t.Helper()
	var script strings.Builder
	for i := range count {
		fmt.Fprintf(&script, "route add 198.%d.%d.%d/32 via 203.0.113.1\n", 18+i>>16, i>>8&255, i&255)
	}
	r.Host.IP(r.t, script.String())
}

// Pod makes a namespace with eth0 at 100.64.0.2/24 and a default route.
func (r *Rig) Pod() *NS {
	r.t.Helper()
	pod := NewNS(r.t)
	r.cable(pod, "eth0", filepath.Base(pod.Path))
	pod.IP(r.t, "addr add 100.64.0.2/24 dev eth0; route add default via 100.64.0.1")
	return pod
}

func (r *Rig) cable(ns *NS, name, port string) {
	r.t.Helper()
	ns.IP(r.t, fmt.Sprintf("link add name %s type veth peer name %s netns %s", name, port, r.Switch.Path))
	if !ns.owned {
		// The switch's death would take the link too, but too late for the next test.
		r.t.Cleanup(func() { _ = r.Switch.TryIP("link del " + port) })
	}
	r.Switch.IP(r.t, "link set "+port+" up")
	ns.IP(r.t, "link set dev "+name+" up")
	ns.WaitUp(r.t, name)
	r.Switch.WaitUp(r.t, port)
}
