package ipstate

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/nsmount"
)

// sysctlDirs are a link's directories under /proc/sys/net, open for one
// operation. Their files are those of the namespace that the thread is in, so
// they are used inside Handle.Do only.
type sysctlDirs struct {
	link string
	fds  map[string]int
	proc *nsmount.FS // stands in for a read-only /proc
	buf  [128]byte
}

func sysctlTrees() []string { return []string{"ipv4.conf", "ipv6.conf", "ipv4.neigh", "ipv6.neigh"} }

func withSysctls(ns *namespace.Handle, link string, fn func(*sysctlDirs) error) error {
	return ns.Do(func() error {
		d := &sysctlDirs{link: link, fds: map[string]int{}}
		defer d.close()
		return fn(d)
	})
}

func (d *sysctlDirs) close() {
	for _, fd := range d.fds {
		_ = unix.Close(fd)
	}
	clear(d.fds)
	if d.proc != nil {
		d.proc.Close()
	}
}

func (d *sysctlDirs) dir(tree string) (int, error) {
	if fd, ok := d.fds[tree]; ok {
		return fd, nil
	}
	if !slices.Contains(sysctlTrees(), tree) {
		return 0, unix.ENOENT
	}
	root := "/proc"
	if d.proc != nil {
		root = d.proc.Path()
	}
	fd, err := unix.Open(root+"/sys/net/"+strings.Replace(tree, ".", "/", 1)+"/"+d.link, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		d.fds[tree] = fd
	}
	return fd, err
}

func (d *sysctlDirs) open(key string, mode int) (int, error) {
	dot := strings.LastIndexByte(key, '.')
	if dot < 0 || strings.Contains(key, "/") {
		return 0, unix.ENOENT
	}
	dir, err := d.dir(key[:dot])
	if err != nil {
		return 0, err
	}
	return unix.Openat(dir, key[dot+1:], mode|unix.O_CLOEXEC, 0)
}

func (d *sysctlDirs) read(key string) (string, error) {
	fd, err := d.open(key, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, d.buf[:])
	return string(bytes.TrimSpace(d.buf[:max(n, 0)])), err
}

// readEach leaves out the keys that are absent, as they are without IPv6 or with an
// MTU too small for it, and a secret that is not set.
func (d *sysctlDirs) readEach(keys []string) (map[string]string, error) {
	values := make(map[string]string, len(keys))
	for _, key := range keys {
		value, err := d.read(key)
		switch {
		case err == nil:
			values[key] = value
		case !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EIO):
			return nil, os.NewSyscallError(key, err)
		}
	}
	return values, nil
}

func (d *sysctlDirs) write(key, value string) error {
	fd, err := d.open(key, unix.O_WRONLY)
	if errors.Is(err, unix.EROFS) && d.proc == nil {
		d.close()
		d.proc, err = nsmount.Proc()
		if err != nil {
			return fmt.Errorf("/proc/sys is read-only: %w", err)
		}
		fd, err = d.open(key, unix.O_WRONLY)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value))
	return err
}

// keys lists the link's settings.
func (d *sysctlDirs) keys() (keys []string, _ error) {
	for _, tree := range sysctlTrees() {
		names, err := d.names(tree)
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, os.NewSyscallError(tree, err)
		}
		for _, name := range names {
			switch name {
			case "mc_forwarding": // read-only
			case "base_reachable_time", "retrans_time", "unres_qlen": // others in coarser units
			default:
				keys = append(keys, tree+"."+name)
			}
		}
	}
	return keys, nil
}

func (d *sysctlDirs) names(tree string) (names []string, _ error) {
	fd, err := d.dir(tree)
	if err != nil {
		return nil, err
	}
	buf := make([]byte, 4096)
	for {
		n, err := unix.ReadDirent(fd, buf)
		if n <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}
