package netlab

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	if os.Getenv("NETLAB_TEST_PRINT") != "" {
		ns, _ := os.Readlink("/proc/self/ns/net")
		fmt.Print(ns)
		return
	}
	Main(m)
}

func TestRefusesWithoutIsolation(t *testing.T) {
	ns := NewNS(t)
	t.Setenv(IsolatedEnv, "")
	if _, err := Create(); !errors.Is(err, ErrNotIsolated) {
		t.Errorf("Create: %v", err)
	}
	if err := ns.TryIP("link set lo down"); !errors.Is(err, ErrNotIsolated) {
		t.Errorf("TryIP: %v", err)
	}
}

func TestRigCarriesTraffic(t *testing.T) {
	CheckLeaks(t)
	rig := NewRig(t)
	rig.NIC("nic0", "192.0.2.10/24", "192.0.2.1/24")
	rig.Host.IP(t, "addr add 2001:db8::10/64 dev nic0 nodad")
	rig.Switch.IP(t, "addr add 2001:db8::1/64 dev sw-nic0 nodad")
	must(t, Reach(rig.Host, "192.0.2.10", rig.Switch, "192.0.2.1"))
	must(t, Reach(rig.Host, "", rig.Switch, "2001:db8::1"))
	if got := rig.Host.Addrs(t, "nic0"); !slices.Equal(got, []string{"192.0.2.10/24", "2001:db8::10/64"}) {
		t.Errorf("addresses: %v", got)
	}
	rig.Host.IP(t, "route add unreachable 192.0.2.1")
	if Reach(rig.Host, "", rig.Switch, "192.0.2.1") == nil {
		t.Error("reached an unreachable address")
	}
	pod := rig.Pod()
	if link, err := pod.RouteGet("198.18.0.1", "100.64.0.2"); link != "eth0" {
		t.Errorf("the pod's default route leaves by %q: %v", link, err)
	}
	rig.Host.IP(t, "link set nic0 netns "+pod.Path+" name net1")
	if rig.Host.HasLink(t, "nic0") || !pod.HasLink(t, "net1") {
		t.Error("the link did not move")
	}
	must(t, pod.Delete())
	Eventually(t, func() error {
		if rig.Switch.HasLink(t, "sw-nic0") {
			return errors.New("the deleted namespace lives on")
		}
		return nil
	})
}

func TestRigOnCurrentCleansUp(t *testing.T) {
	for range 2 {
		t.Run("rig", func(t *testing.T) { NewRigOn(t, Current(t)) })
	}
	if Current(t).HasLink(t, "mgmt0") {
		t.Error("mgmt0 is left")
	}
}

func TestDoAvoidsTheMainThread(t *testing.T) {
	ns := NewNS(t)
	for range 200 {
		must(t, ns.Do(func() error {
			if unix.Gettid() == unix.Getpid() {
				return errors.New("on the main thread")
			}
			return nil
		}))
	}
}

func TestCommandStartsInside(t *testing.T) {
	ns := NewNS(t)
	want, err := in(ns, func() (string, error) { return os.Readlink(threadNS) })
	must(t, err)
	cmd := ns.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), "NETLAB_TEST_PRINT=1")
	if got, err := cmd.Output(); err != nil || string(got) != want {
		t.Errorf("ran in %q, want %q: %v", got, want, err)
	}
}

func TestBuild(t *testing.T) {
	path := Build(t, "./testdata/hello")
	if out, err := NewNS(t).Command(path).Output(); err != nil || string(out) != "hello\n" {
		t.Errorf("got %q, %v", out, err)
	}
	if again := Build(t, "./testdata/hello"); again != path {
		t.Errorf("built again at %s", again)
	}
}

func TestTapSeesAnnouncements(t *testing.T) {
	rig := NewRig(t)
	tap := rig.Switch.Tap(t, "sw-mgmt0")
	rig.Host.IP(t, `
		addr add 2001:db8::10/64 dev mgmt0 nodad
		sysctl ipv4/conf/mgmt0/arp_notify=1 ipv6/conf/mgmt0/ndisc_notify=1
		link set mgmt0 address 02:00:00:00:00:99`)
	for _, addr := range []string{"203.0.113.10", "2001:db8::10"} {
		tap.WaitAnnounced(t, addr)
	}
	if got := tap.WaitAnnounced(t, "203.0.113.10").Source().String(); got != "02:00:00:00:00:99" {
		t.Errorf("announced by %s", got)
	}
}

func TestLeaksAreSeen(t *testing.T) {
	ns := NewNS(t)
	before := holdings()
	file, err := os.Open(os.DevNull)
	must(t, err)
	entered, release := make(chan struct{}), make(chan struct{})
	go func() { _ = ns.Do(func() error { close(entered); <-release; return nil }) }()
	<-entered
	report := fmt.Sprint(leaksSince(before))
	for _, want := range []string{os.DevNull, "\ngoroutine ", "\nthread "} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in %s", want, report)
		}
	}
	close(release)
	must(t, file.Close())
	Eventually(t, func() error { return leaksSince(before) })
}
