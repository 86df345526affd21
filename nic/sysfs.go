package nic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
)

// sysfs reads a sysfs tree. Its methods take and return paths that start with
// /sys, wherever the tree is. Most attributes are optional and any can vanish
// with its device, so what cannot be read is empty.
type sysfs struct {
	root string
	// shortage is set if a read failed for want of descriptors or memory. That says
	// nothing about a device, so whatever was concluded from it is void.
	shortage *error
}

func newSysfs(root string) sysfs { return sysfs{root: root, shortage: new(error)} }

// failed reports whether err is an error, and notes a shortage.
func (fs sysfs) failed(err error) bool {
	if namespace.IsShortage(err) {
		*fs.shortage = fmt.Errorf("read sysfs: %w", err)
	}
	return err != nil
}

func openSysfs(ctx context.Context, opts Options) (sysfs, error) {
	if err := ctx.Err(); err != nil {
		return sysfs{}, err
	}
	if opts.SysfsRoot != "" {
		if err := unix.Access(opts.SysfsRoot+"/.", unix.X_OK); err != nil {
			return sysfs{}, invalid("SysfsRoot", opts.SysfsRoot, err.Error())
		}
	}
	root, err := filepath.Abs(cmp.Or(opts.SysfsRoot, "/sys"))
	return newSysfs(root), err
}

func (fs sysfs) file(p string) string { return fs.root + strings.TrimPrefix(p, "/sys") }

// copied reports whether the tree is made of ordinary files.
func (fs sysfs) copied() bool {
	var st unix.Statfs_t
	if unix.Statfs(fs.file(pciDevices), &st) != nil && unix.Statfs(fs.root, &st) != nil {
		return false
	}
	return st.Type != unix.SYSFS_MAGIC
}

// read takes three system calls where os.ReadFile takes nine.
func (fs sysfs) read(p string) (string, error) {
	var buf [256]byte
	for {
		fd, err := unix.Open(fs.file(p), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		n := 0
		if err == nil {
			n, err = unix.Read(fd, buf[:])
			_ = unix.Close(fd)
		}
		switch {
		case !fs.failed(err):
			return strings.TrimSpace(string(buf[:n])), nil
		case !errors.Is(err, unix.EINTR):
			return "", &os.PathError{Op: "read", Path: p, Err: err}
		}
	}
}

func (fs sysfs) text(p string) string {
	s, _ := fs.read(p)
	return s
}

func (fs sysfs) hex(p string) string { return strings.TrimPrefix(fs.text(p), "0x") }

func (fs sysfs) number(p string, otherwise int) int {
	n, err := strconv.ParseInt(fs.text(p), 0, 0)
	if err != nil {
		return otherwise
	}
	return int(n)
}

func (fs sysfs) exists(p string) bool { return unix.Access(fs.file(p), unix.F_OK) == nil }

// list returns a directory's entries, sorted.
func (fs sysfs) list(p string) []string {
	dir, err := os.OpenFile(fs.file(p), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if fs.failed(err) {
		return nil
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if fs.failed(err) {
		return nil
	}
	slices.Sort(names)
	return names
}

// subdirectories counts those of every namespace: sysfs hides the links of
// other namespaces from a listing, but not from the directory's link count.
func (fs sysfs) subdirectories(p string) int {
	var st unix.Stat_t
	if unix.Stat(fs.file(p), &st) != nil {
		return 0
	}
	return max(int(st.Nlink)-2, 0)
}

// target returns the last element of a symbolic link's target.
func (fs sysfs) target(p string) string {
	to, err := os.Readlink(fs.file(p))
	if err != nil {
		return ""
	}
	return path.Base(to)
}

// resolve follows the last element of p if it is a symbolic link. The other
// elements must not be links.
func (fs sysfs) resolve(p string) (string, bool) {
	to, err := os.Readlink(fs.file(p))
	switch {
	case err != nil:
		return p, errors.Is(err, unix.EINVAL)
	case path.IsAbs(to):
		return fs.canonical(p)
	}
	p = path.Join(path.Dir(p), to)
	return p, fs.exists(p)
}

// canonical follows every symbolic link in p.
func (fs sysfs) canonical(p string) (string, bool) {
	root, rootErr := filepath.EvalSymlinks(fs.root)
	file, err := filepath.EvalSymlinks(fs.file(p))
	rest, inside := strings.CutPrefix(file, root+"/")
	if rootErr != nil || err != nil || !inside {
		return p, false
	}
	return "/sys/" + rest, true
}

// charDevice describes the device whose sysfs directory is dir.
func (fs sysfs) charDevice(devPath, dir string) CharDevice {
	major, minor, _ := strings.Cut(fs.text(dir+"/dev"), ":")
	a, _ := strconv.ParseUint(major, 10, 32)
	b, _ := strconv.ParseUint(minor, 10, 32)
	return CharDevice{Path: devPath, Major: uint32(a), Minor: uint32(b)}
}

func isVirtio(name string) bool {
	number, ok := strings.CutPrefix(name, "virtio")
	return ok && number != "" && strings.Trim(number, "0123456789") == ""
}
