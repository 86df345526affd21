package cli_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/niclend/niclend/lendtest"
)

// obstruct puts a symbolic link to itself at path, which no call can open.
func obstruct(t *testing.T, path string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(path, path)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Remove(path) })
}

func TestUnreadablePluginIsNotAMissingOne(t *testing.T) {
	t.Parallel()
	n, dir := newNode(t), t.TempDir()
	obstruct(t, filepath.Join(dir, "niclend-cni"))
	n.run("uninstall-cni --cni-bin-dir "+dir, 1, "symbolic links")
	n.run("doctor --cni-bin-dir "+dir, 1, "^failed +CNI plugin .*symbolic links")
}

// It is not parallel, since all tests share /run.
func TestUnreadableManagerFileIsNoAllClear(t *testing.T) {
	n := newNodeOn(t, lendtest.NewLocalNode(t))
	t.Cleanup(func() { _ = os.RemoveAll("/run/NetworkManager") })
	obstruct(t, fmt.Sprint("/run/NetworkManager/devices/", n.Host.Link(t, "nic0").Index))
	n.run("doctor", 0, "^warning +network managers .*symbolic links")
}
