package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/sysfsfixture"
)

func TestMain(m *testing.M) { netlab.Main(m) }

// The GID table is fake; the link and its addresses are real.
func TestGIDsOfOneLink(t *testing.T) {
	pod := netlab.NewNS(t)
	pod.IP(t, "link add net1 address 02:00:5e:10:00:01 type veth peer name far; addr add 192.0.2.10/24 dev net1")
	var own []netip.Addr
	if err := pod.Do(func() (err error) { own, err = linkGIDs("net1"); return err }); err != nil {
		t.Fatal(err)
	}
	fs := sysfsfixture.New(t)
	fs.Write("dev/ports/1/link_layer", "Ethernet")
	for index, entry := range map[int][3]string{
		0:  {"fe80:0000:0000:0000:0000:5eff:fe10:0001", "net1", "IB/RoCE v1"},
		2:  {"0000:0000:0000:0000:0000:ffff:c000:020a", "net1", "IB/RoCE v1"},
		3:  {"0000:0000:0000:0000:0000:ffff:c000:020b", "net1", "RoCE v2"}, // another pod's net1
		4:  {"0000:0000:0000:0000:0000:ffff:c000:020a", "eth0", "RoCE v2"},
		5:  {"0000:0000:0000:0000:0000:0000:0000:0000"},
		10: {"0000:0000:0000:0000:0000:ffff:c000:020a", "net1", "RoCE v2"},
	} {
		for i, dir := range []string{"gids", "gid_attrs/ndevs", "gid_attrs/types"} {
			fs.Write(fmt.Sprintf("dev/ports/1/%s/%d", dir, index), entry[i])
		}
	}
	got, err := readGIDs(fs.Root+"/dev", "net1", own)
	v4 := netip.MustParseAddr("192.0.2.10")
	want := []GID{{1, 0, netip.MustParseAddr("fe80::5eff:fe10:1"), "IB/RoCE v1"}, {1, 2, v4, "IB/RoCE v1"}, {1, 10, v4, "RoCE v2"}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if all, err := readGIDs(fs.Root+"/dev", "", nil); len(all) != 5 {
		t.Errorf("without a link: got %v, %v; want five", all, err)
	}
}

func TestUnknownDevice(t *testing.T) {
	netlab.CheckLeaks(t)
	ns, err := namespace.Open(netlab.NewNS(t).Path)
	if err != nil {
		t.Fatal(err)
	}
	defer ns.Close()
	var missing *os.PathError
	if _, err := GIDs(ns, "no_such_0", "lo"); !errors.As(err, &missing) || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v, want a missing directory", err)
	}
}

func TestKernelWithOrWithoutRDMA(t *testing.T) {
	ns, err := namespace.Open("")
	if err != nil {
		t.Fatal(err)
	}
	defer ns.Close()
	var want error
	if _, absent := os.Stat("/sys/class/infiniband"); absent != nil {
		want = ErrUnsupported
	}
	if _, err := Exclusive(ns); !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
	if device, err := ByName(ns, "absent"); device != nil || err != nil {
		t.Errorf("a device that is not there: %v, %v", device, err)
	}
}
