package ethtool_test

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/ethtool"
	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

func TestMain(m *testing.M) { netlab.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newVeth(t *testing.T) (*ethtool.Conn, int) {
	ns := netlab.NewNS(t)
	ns.IP(t, "link add nic0 type veth peer name far")
	handle, err := namespace.Open(ns.Path)
	must(t, err)
	t.Cleanup(handle.Close)
	conn, err := ethtool.Dial(handle)
	must(t, err)
	t.Cleanup(conn.Close)
	return conn, ns.Link(t, "nic0").Index
}

// TSO needs scatter-gather. Without that it is off, but the request for it stands.
func TestFeaturesAreAsRequested(t *testing.T) {
	conn, nic0 := newVeth(t)
	must(t, conn.SetFeatures(nic0, map[string]bool{"tx-scatter-gather": false}))
	requested, fixed, err := conn.Features(nic0)
	must(t, err)
	if _, isFixed := fixed["rx-lro"]; requested["tx-scatter-gather"] || !requested["tx-tcp-segmentation"] || !isFixed {
		t.Errorf("requested %v, fixed %v", requested, fixed)
	}
}

func TestSettingsThatADriverLacks(t *testing.T) {
	conn, nic0 := newVeth(t)
	settings, err := conn.Settings(nic0)
	if _, hasRings := settings["rings.rx"]; err != nil || hasRings || settings["channels.rx"] != 1 {
		t.Errorf("got %v, %v", settings, err)
	}
	if err := conn.SetSettings(nic0, map[string]uint32{"rings.rx": 64}); !errors.Is(err, unix.EOPNOTSUPP) {
		t.Errorf("setting a ring: %v", err)
	}
	if _, err := conn.Settings(9999); !errors.Is(err, unix.ENODEV) {
		t.Errorf("an absent link: %v", err)
	}
}

func TestDriver(t *testing.T) {
	conn, _ := newVeth(t)
	if driver, err := conn.Driver("nic0"); driver != "veth" || err != nil {
		t.Errorf("got %q, %v", driver, err)
	}
	if _, err := conn.Driver("absent"); !errors.Is(err, unix.ENODEV) {
		t.Errorf("an absent link: %v", err)
	}
}

// This is why the package exists. If it fails, the library has been mended.
func TestLibraryLosesAnswers(t *testing.T) {
	out, err := netlab.NewNS(t).Command(netlab.Build(t, "./testdata/safchain")).Output()
	if must(t, err); string(out) != "1\n" {
		t.Errorf("safchain/ethtool gave %s empty answers", out)
	}
}
