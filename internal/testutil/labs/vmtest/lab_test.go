package vmtest

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/labs/vm"
)

func labWaitFile(t *testing.T, path, want string) {
	t.Helper()
	guest.Wait(t, path+" to hold "+want, func() error {
		if got, err := os.ReadFile(path); strings.TrimSpace(string(got)) != want {
			return fmt.Errorf("it holds %q: %w", got, err)
		}
		return nil
	})
}

func labNetns(t *testing.T, name string) {
	t.Helper()
	guest.Run(t, "ip netns add "+name)
	t.Cleanup(func() { guest.Run(t, "ip netns delete "+name) })
}

// labPing sends traffic from a link to the NIC on the same wire.
func labPing(t *testing.T, link, peer string) {
	t.Helper()
	labNetns(t, "far")
	guest.Run(t, fmt.Sprintf(`ip link set %s netns far up; ip -n far address add 192.0.2.1/24 dev %[1]s
		ip address add 192.0.2.2/24 dev %s; ip link set %[2]s up
		for try in $(seq 60); do ping -c1 -W1 192.0.2.1 && exit; sleep 0.2; done; exit 1`, peer, link))
}

func TestLabHardware(t *testing.T) {
	for _, n := range vm.NICs() {
		got := guest.Run(t, fmt.Sprintf("cd /sys/bus/pci/devices/%s; basename $(readlink driver); cat numa_node /sys/class/net/%s/address", n.PCI, n.Name))
		if want := fmt.Sprintf("%s\n%d\n%s\n", n.Driver, n.NUMA, n.MAC); got != want {
			t.Errorf("%s is %q, want %q", n.Name, got, want)
		}
	}
	if out := guest.Run(t, "CNI_COMMAND=VERSION host-device && CNI_COMMAND=VERSION static"); strings.Count(out, "supportedVersions") != 2 {
		t.Errorf("the CNI plugins said %s", out)
	}
}

func TestLabTraffic(t *testing.T) {
	for _, model := range []vm.Model{vm.E1000e, vm.Virtio, vm.Igb} {
		t.Run(string(model), func(t *testing.T) {
			nic, peer := guest.Pair(t, model)
			labPing(t, nic.Name, peer.Name)
			guest.SetCarrier(t, nic, false)
			labWaitFile(t, "/sys/class/net/"+nic.Name+"/carrier", "0")
			guest.SetCarrier(t, nic, true)
			labWaitFile(t, "/sys/class/net/"+nic.Name+"/carrier", "1")
		})
	}
	for _, n := range vm.NICs() {
		if link, err := net.InterfaceByName(n.Name); err != nil || link.Flags&net.FlagUp != 0 {
			t.Errorf("%s was not reset: %v, %v", n.Name, link, err)
		}
	}
}

func TestLabVFs(t *testing.T) {
	pf, peer := guest.Pair(t, vm.Igb)
	vfs := guest.EnableVFs(t, pf, 2)
	labPing(t, vfs[0].Name, peer.Name)
	guest.Bind(t, vfs[1], "vfio-pci")
	guest.Run(t, "test -c /dev/vfio/$(basename $(readlink /sys/bus/pci/devices/"+vfs[1].PCI+"/iommu_group))")
}

func TestLabHotplug(t *testing.T) {
	nic, peer := guest.Pair(t, vm.E1000e)
	guest.Unplug(t, nic)
	if _, err := net.InterfaceByName(nic.Name); err == nil {
		t.Error("the link outlived its card")
	}
	labPing(t, guest.Replug(t, nic), peer.Name)
	guest.Unplug(t, nic) // for the reset to mend
}

func TestLabRDMAGoesWithItsCard(t *testing.T) {
	nic := guest.Use(t, "nic0")
	device := guest.StubRDMA(t, nic)[0]
	guest.Unplug(t, nic)
	if devices := guest.Run(t, "rdma dev"); strings.Contains(devices, device) {
		t.Errorf("the device outlived its card: %s", devices)
	}
}

func TestAloneLabRDMA(t *testing.T) {
	guest.ExclusiveRDMA(t)
	nic := guest.Use(t, "nic0")
	device := guest.StubRDMA(t, nic)[0]
	labNetns(t, "pod")
	guest.Run(t, fmt.Sprintf(`test -c /dev/infiniband/uverbs0; rdma dev set %s netns pod
		ip link set %s netns pod up; ip -n pod address add 192.0.2.2/24 dev %[2]s`, device, nic.Name))
	guest.Wait(t, "RoCE v1 and v2 GIDs for the address", func() error {
		gids := guest.Run(t, "ip netns exec pod sh -c 'cat /sys/class/infiniband/"+device+"/ports/1/gids/[0-7]'")
		if strings.Count(gids, ":ffff:c000:0202") != 2 {
			return fmt.Errorf("the table is %s", gids)
		}
		return nil
	})
}
