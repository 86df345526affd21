package nic_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/sysfsfixture"
	"github.com/niclend/niclend/nic"
)

func TestMain(m *testing.M) { netlab.Main(m) }

// node is a real namespace whose veths a fake sysfs tree passes off as hardware.
type node struct {
	*netlab.Rig
	fs   *sysfsfixture.Tree
	opts nic.Options
}

func newNode(t testing.TB, links ...string) *node {
	n := &node{Rig: netlab.NewRig(t), fs: sysfsfixture.New(t)}
	n.opts = nic.Options{Netns: n.Host.Path, SysfsRoot: n.fs.Root}
	for _, name := range links {
		n.NIC(name, "", "")
	}
	return n
}

// list returns the devices by ID, having checked that Find agrees on each.
func (n *node) list(t *testing.T) map[string]nic.Device {
	t.Helper()
	devices, err := nic.List(t.Context(), n.opts)
	if err != nil {
		t.Fatal(err)
	}
	byID := map[string]nic.Device{}
	for _, d := range devices {
		if _, twice := byID[d.ID]; twice {
			t.Errorf("%s is listed twice", d.ID)
		}
		byID[d.ID] = d
		same(t, "Find by ID", d, n.find(t, nic.Selector{ID: d.ID}))
		if d.Name != "" {
			same(t, "Find by name", d, n.find(t, nic.Selector{Name: d.Name}))
		}
	}
	return byID
}

func (n *node) find(t testing.TB, s nic.Selector) nic.Device {
	t.Helper()
	d, err := nic.Find(t.Context(), s, n.opts)
	if err != nil {
		t.Fatalf("Find(%v): %v", s, err)
	}
	return d
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
		return
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q lacks %q", err, word)
		}
	}
}
