package vmtest

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/labs/vm"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestVFSettings(t *testing.T) {
	r := newRig(t, vm.IgbVF)
	pf := r.find().VF.PFName
	restored := r.remember()
	req := r.request()
	req.Config.VF = &netnsmove.VF{MAC: "02:00:00:00:00:77", VLAN: new(9), QoS: new(3), SpoofCheck: new(false), Trust: new(true), MaxTxRate: new(100)}
	expect := func() {
		t.Helper()
		got := guest.Run(t, "ip link show "+pf)
		for _, want := range []string{"02:00:00:00:00:77", "vlan 9, qos 3", "max_tx_rate 100Mbps", "spoof checking off", "trust on"} {
			if !strings.Contains(got, want) {
				t.Errorf("no %q in:\n%s", want, got)
			}
		}
		if mac := r.pod.Link(t, "net1").HardwareAddr.String(); mac != req.Config.VF.MAC {
			t.Errorf("the pod's MAC is %s", mac)
		}
	}
	r.lend(req)
	expect()
	r.giveBack()
	restored()

	r.cni("niclend-cni", "ADD", `,"niclend":{"config":`+show(netnsmove.Config{VF: req.Config.VF})+"}")
	expect()
	must(t, r.pod.Delete())
	r.cni("niclend-cni", "DEL", "")
	restored()
}

func TestVFSettingThatTheDriverLacks(t *testing.T) {
	r := newRig(t, vm.IgbVF)
	restored := r.remember()
	req := r.request()
	req.Config.VF = &netnsmove.VF{VLAN: new(9), LinkState: "disable"} // igb has no link state
	if _, err := r.Lend(t.Context(), req); err == nil || !strings.Contains(err.Error(), "vf.linkState") {
		t.Errorf("got %v", err)
	}
	restored()
	req.Device, req.Config.VF = nic.Selector{PCI: r.find().VF.PF}, nil
	if _, err := r.Lend(t.Context(), req); !errors.Is(err, netnsmove.ErrProtected) {
		t.Errorf("lending a PF with VFs: %v", err)
	}
}

func TestUserspaceDevice(t *testing.T) {
	r := newRig(t, vm.IgbVF)
	guest.Bind(t, r.nic, "vfio-pci")
	restored := r.remember()
	req := r.request()
	req.Config.VF = &netnsmove.VF{VLAN: new(9)}
	loan := r.lend(req)
	if u := loan.Device.Userspace; u == nil || len(u.CharDevices) < 2 || r.pod.HasLink(t, "net1") {
		t.Fatalf("loan: %s", show(loan))
	}
	for _, char := range loan.Device.Userspace.CharDevices {
		if info, err := os.Stat(char.Path); err != nil || info.Mode()&os.ModeCharDevice == 0 {
			t.Errorf("%s: %v", char.Path, err)
		}
	}
	if got := guest.Run(t, "ip link show "+loan.Device.VF.PFName); !strings.Contains(got, "vlan 9") {
		t.Errorf("the PF shows:\n%s", got)
	}
	req.Owner.ID = "other"
	if _, err := r.Lend(t.Context(), req); !errors.Is(err, netnsmove.ErrBusy) {
		t.Errorf("a second owner got %v", err)
	}
	r.giveBack()
	restored()
	if result := r.cni("niclend-cni", "ADD", ""); !strings.Contains(result, `"net1"`) {
		t.Errorf("result: %s", result)
	}
	r.cni("niclend-cni", "DEL", "")
	restored()

	guest.Bind(t, r.nic, "")
	if _, err := r.Lend(t.Context(), r.request()); !errors.Is(err, netnsmove.ErrUnavailable) {
		t.Errorf("without a driver: %v", err)
	}
}
