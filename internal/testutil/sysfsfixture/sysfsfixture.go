// Package sysfsfixture builds fake sysfs trees, laid out as Linux 6.12 does.
//
// Pass Tree.Root as nic.Options.SysfsRoot. A link in the tree stands for the
// real link of that name, usually a veth; while there is none in the namespace,
// the NIC counts as being in another one.
//
//	fs := sysfsfixture.New(t)
//	sw := fs.RootComplex("0000:40", 0).Bridge("0000:40:01.0").Bridge("0000:41:00.0")
//	sw.Bridge("0000:42:00.0").GPU("0000:43:00.0")
//	pf := sw.Bridge("0000:42:01.0").NIC("0000:44:00.0", sysfsfixture.Pollara).Link("nic0").RDMA("ionic_0", 0)
//	pf.VF("0000:44:00.1", sysfsfixture.PollaraVF).Link("nic0v0")
package sysfsfixture

import (
	"os"
	"path/filepath"
	"testing"
)

// Tree is a fake sysfs tree, removed when the test ends. Paths given to its
// methods are relative to Root. They fail the test on an error.
type Tree struct {
	Root string

	t      testing.TB
	groups int
}

// New makes an empty tree.
func New(t testing.TB) *Tree {
	t.Helper()
	fs := &Tree{Root: t.TempDir(), t: t}
	for _, dir := range []string{"bus/pci/devices", "bus/auxiliary/devices", "class/net", "devices"} {
		fs.Mkdir(dir)
	}
	return fs
}

// Mkdir makes a directory and its parents.
func (fs *Tree) Mkdir(path string) {
	fs.t.Helper()
	fs.check(os.MkdirAll(filepath.Join(fs.Root, path), 0o755))
}

// Write sets an attribute. It adds the newline.
func (fs *Tree) Write(path, value string) {
	fs.t.Helper()
	fs.Mkdir(filepath.Dir(path))
	fs.check(os.WriteFile(filepath.Join(fs.Root, path), []byte(value+"\n"), 0o644))
}

// Break makes reading an attribute fail, for root too.
func (fs *Tree) Break(path string) {
	fs.t.Helper()
	fs.Remove(path)
	fs.Mkdir(path)
}

// Symlink makes path a relative link to the directory target, creating that if need be.
func (fs *Tree) Symlink(path, target string) {
	fs.t.Helper()
	fs.Mkdir(target)
	fs.Mkdir(filepath.Dir(path))
	fs.Remove(path)
	// As in sysfs, the link's text always ends in the target's name.
	relative, err := filepath.Rel(filepath.Dir(path), filepath.Dir(target))
	fs.check(err)
	fs.check(os.Symlink(relative+"/"+filepath.Base(target), filepath.Join(fs.Root, path)))
}

// Remove removes a path and all below it.
func (fs *Tree) Remove(path string) {
	fs.t.Helper()
	fs.check(os.RemoveAll(filepath.Join(fs.Root, path)))
}

// Skeleton adds the least that passes for a PCI NIC: a driver and, unless link
// is empty, a link.
func (fs *Tree) Skeleton(address, driver, link string) {
	fs.t.Helper()
	dir := "bus/pci/devices/" + address
	fs.Symlink(dir+"/driver", "bus/pci/drivers/"+driver)
	if link != "" {
		fs.Mkdir(dir + "/net/" + link)
	}
}

func (fs *Tree) check(err error) {
	fs.t.Helper()
	if err != nil {
		fs.t.Fatal(err)
	}
}
