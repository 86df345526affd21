package cli_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestInstallCNIPointsOutAPlatformsDirectory(t *testing.T) {
	d := newPluginDir(t)
	d.run("status", 0) // builds the program while Go, which may be in /opt, is in sight
	// The tests have their own mounts and their own /var/lib, but the machine's /opt.
	if err := unix.Mount("tmpfs", "/opt", "tmpfs", 0, ""); err != nil {
		t.Fatalf("mount tmpfs on /opt: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount("/opt", unix.MNT_DETACH) })
	install := "install-cni --from " + d.program

	if out := d.run(install, 0, "^/opt/cni/bin/niclend-cni +installed"); strings.Contains(out, "k3s") {
		t.Errorf("on a node without k3s:\n%s", out)
	}
	plugin := write(t, "/var/lib/rancher/k3s/data/cni/bridge", oldPlugin)
	t.Cleanup(func() { _ = os.Remove(plugin) })
	d.run(install, 0, "where k3s keeps its CNI plugins.*use --cni-bin-dir=/var/lib/rancher/k3s/data/cni$")
	if out := d.run(install+" --cni-bin-dir /opt/cni/bin", 0); strings.Contains(out, "k3s") {
		t.Errorf("with the directory named:\n%s", out)
	}
}
