package cli_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/lendtest"
)

// The files under /run are stand-ins for the network managers' own, in netlab's private /run.
func TestDoctor(t *testing.T) {
	n := newNodeOn(t, lendtest.NewLocalNode(t))
	n.AddNIC("nic1", "", "")
	n.run("doctor", 0, "^warning +network managers +could not tell")
	t.Cleanup(func() { _, _ = os.RemoveAll("/run/NetworkManager/devices"), os.RemoveAll("/run/systemd/netif/links") })
	write(t, "/run/systemd/netif/links/1", "ADMIN_STATE=unmanaged\n")
	dir := t.TempDir()
	socket := filepath.Join(dir, "nri.sock")
	runtime, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer runtime.Close()
	for _, name := range []string{"niclend-cni", "amd-host-device"} {
		if err := os.Symlink(netlab.Build(t, "github.com/niclend/niclend/adapters/cmd/niclend-cni"), filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	pools := func(file, names string) string {
		return write(t, filepath.Join(dir, file), "resourceList:\n- resourceName: "+file+"\n  selectors: {names: ["+names+"]}\n")
	}
	doctor := fmt.Sprintf("doctor --nri-socket %s --cni-bin-dir %s --device-plugin-config %s --dra-config %s",
		socket, dir, pools("first", "nic0"), pools("second", "nic1"))

	var findings []struct{ Check, Result, Detail string }
	n.json(doctor+" --drop-in amd-host-device", 0, &findings)
	for _, f := range findings {
		if f.Result != "ok" && f.Check != "RDMA" || len(findings) != 9 {
			t.Errorf("on a sound node, among %d findings: %+v", len(findings), f)
		}
	}

	// Warnings leave the status at 0.
	_ = os.Remove(filepath.Join(dir, "amd-host-device"))
	write(t, filepath.Join(dir, "amd-host-device"), "another program")
	write(t, fmt.Sprint("/run/NetworkManager/devices/", n.Host.Link(t, "nic0").Index), "[device]\nmanaged=true\n")
	write(t, fmt.Sprint("/run/systemd/netif/links/", n.Host.Link(t, "nic1").Index), "ADMIN_STATE=configured\nNETWORK_FILE=/rail.network\n")
	client := netlab.At(t, n.Host.Path).Command("sh", "-c", "echo; read line", "nic0")
	client.Args[0] = "/sbin/dhclient"
	if _, err := client.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	lines(t, client).Scan()
	write(t, filepath.Join(n.stateDir, "loans", "nic9.json"), "{")
	n.run(doctor, 0, `^warning +CNI plugin .*amd-host-device is not niclend`, `-> .*network operator`,
		`^warning .*NetworkManager manages nic0 .*\n.*-> .*unmanaged-devices`, `^ok .*systemd-networkd manages nic1 with /rail.network`,
		`^warning .*dhclient runs on nic0`, `^warning +loans +nic9.*\n.*niclend forget nic9`)

	n.run(doctor+" --drop-in amd-host-device,host-device", 1, `^failed .*amd-host-device is not niclend`, `^failed .*/host-device is missing`)
	pools("second", `"nic*"`)
	n.run(doctor, 1, `^failed +pools +nic0 is in .* first .* second`)
	pools("second", "absent0")
	n.run(doctor, 0, `^warning +pools .* second offers no NIC`)
	write(t, filepath.Join(dir, "second"), "resourceList: 7")
	n.run(doctor, 1, `^failed +pools .*second: .*resourceList`)
	runtime.Close()
	n.run(doctor, 1, `^failed +NRI .*nri.sock`)
	if err := os.Chmod(n.stateDir, 0o777); err != nil {
		t.Fatal(err)
	}
	n.run(doctor, 1, `^failed +state directory +other users can write`)
	n.stateDir = filepath.Join(dir, "first", "state")
	n.run(doctor, 1, `^failed +state directory .*not a directory`)

	// In a user namespace with no mapping, exec drops every capability.
	powerless := n.command(doctor)
	powerless.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	if out := lines(t, powerless); !out.Scan() || !regexp.MustCompile(`^failed +privileges +missing CAP_NET_ADMIN and CAP_SYS_ADMIN`).Match(out.Bytes()) {
		t.Errorf("without privilege: %s", out.Bytes())
	}
}
