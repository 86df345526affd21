package netnsmove

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// fakeIntelVF refuses every address until its reset is over, as iavf's source has it.
// It then shows the one that its PF dictates, if any.
type fakeIntelVF struct {
	resetLeft     time.Duration
	mac, dictated net.HardwareAddr
	requests      int
}

func (f *fakeIntelVF) LinkByIndex(int) (rtnl.Link, error) {
	if f.resetLeft <= 0 && f.dictated != nil {
		f.mac = f.dictated
	}
	return rtnl.Link{MAC: f.mac}, nil
}

func (f *fakeIntelVF) SetLink(_ int, attrs rtnl.Attrs) error {
	if f.requests++; f.resetLeft > 0 {
		return unix.EAGAIN
	}
	f.mac = net.HardwareAddr(attrs.Get(unix.IFLA_ADDRESS))
	return nil
}

func TestLateMACOnAFakeIntelVF(t *testing.T) {
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	for name, c := range map[string]struct {
		vf    fakeIntelVF
		fails bool
	}{
		"it shows the PF's address": {vf: fakeIntelVF{resetLeft: 2 * time.Second, dictated: mac}},
		"it has to be asked again":  {vf: fakeIntelVF{resetLeft: 2 * time.Second}},
		"its reset never ends":      {vf: fakeIntelVF{resetLeft: time.Hour}, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			const poll = 50 * time.Millisecond
			now := time.Now()
			late := &lateMAC{links: &c.vf, mac: mac.String(), began: now, tried: now}
			done, err := late.await(t.Context(), now)
			for !done && err == nil && now.Sub(late.began) < 2*macWait {
				now, c.vf.resetLeft = now.Add(poll), c.vf.resetLeft-poll
				done, err = late.await(t.Context(), now)
			}
			if done == c.fails || c.vf.requests > int(macWait/macRetry) {
				t.Errorf("done: %v, %v, after %d requests", done, err, c.vf.requests)
			}
			if c.fails && (err == nil || !strings.Contains(err.Error(), unix.EAGAIN.Error())) {
				t.Errorf("the error lacks the driver's answer: %v", err)
			}
		})
	}
}

// A veth refuses a multicast address with the error of a VF whose PF dictates another.
func TestPodIsSetUpWhileItsMACIsLate(t *testing.T) {
	ns := netlab.NewNS(t)
	ns.IP(t, "link add net1 type veth peer name far")
	handle, err := namespace.Open(ns.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer handle.Close()
	pod, err := openNetns(handle, nic.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer pod.close()
	const mac = "03:00:00:00:00:01"
	l := &lending{
		claim: &claim{pod: pod, settings: settings{vf: &vfSettings{}}}, record: &record{},
		podPlan: &podnet.Plan{State: ipstate.State{Link: ipstate.Link{Name: "net1", MAC: mac, MTU: 1400, Up: true}}},
	}
	if err := l.setUpPod(ns.Link(t, "net1").Index, "net1"); err != nil {
		t.Fatal(err)
	}
	if l.lateMAC == nil || ns.Link(t, "net1").MTU != 1400 || l.record.Interface.MAC != mac {
		t.Fatalf("waits for %v, with %+v", l.lateMAC, l.record.Interface)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if done, err := l.lateMAC.await(ctx, time.Now()); done || !errors.Is(err, context.Canceled) {
		t.Errorf("after the caller gave up: %v, %v", done, err)
	}
}
