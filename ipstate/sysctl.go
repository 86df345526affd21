package ipstate

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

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

func (n *Namespace) withSysctls(link string, fn func(*sysctlDirs) error) error {
	return n.handle.Do(func() error {
		d := &sysctlDirs{link: link, fds: map[string]int{}}
		defer d.close()
		return fn(d)
	})
}

func (d *sysctlDirs) close() {
	for _, fd := range d.fds {
		_ = unix.Close(fd)
	}
	if clear(d.fds); d.proc != nil {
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

func (d *sysctlDirs) write(key, value string) error {
	fd, err := d.open(key, unix.O_WRONLY)
	if errors.Is(err, unix.EROFS) && d.proc == nil {
		d.close()
		if d.proc, err = nsmount.Proc(); err != nil {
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

func (n *Namespace) readSysctls(link string, trees ...string) (map[string]string, error) {
	values := make(map[string]string, 128)
	return values, n.withSysctls(link, func(d *sysctlDirs) error {
		for _, tree := range trees {
			names, err := d.names(tree)
			if err != nil && !errors.Is(err, fs.ErrNotExist) { // absent without IPv6, or with an MTU too small for it
				return os.NewSyscallError(tree, err)
			}
			for _, name := range names {
				switch name {
				case "mc_forwarding": // read-only
					continue
				case "base_reachable_time", "retrans_time", "unres_qlen": // others in coarser units
					continue
				}
				if key := tree + "." + name; !slices.Contains(lockingSysctls(), key) {
					if values[key], err = d.read(key); err != nil {
						return os.NewSyscallError(key, err)
					}
				}
			}
		}
		return nil
	})
}

// lockingSysctls cannot be read while the kernel moves a link, so readSysctls leaves them out.
func lockingSysctls() []string { return []string{"ipv6.conf.addr_gen_mode", "ipv6.conf.stable_secret"} }

func (s *scope) captureLockingSysctls(state *State) error {
	values, err := s.readPresent(s.link.Name, lockingSysctls()...)
	maps.Copy(state.Sysctls, values)
	return err
}

func (n *Namespace) readForwarding() (map[string]string, error) {
	return n.readPresent("all", "ipv4.conf.forwarding", "ipv6.conf.forwarding")
}

// readPresent leaves out what a kernel without IPv6 lacks, and a secret that is not set.
func (n *Namespace) readPresent(link string, keys ...string) (map[string]string, error) {
	values := map[string]string{}
	return values, n.withSysctls(link, func(d *sysctlDirs) error {
		for _, key := range keys {
			if value, err := d.read(key); err == nil {
				values[key] = value
			} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EIO) {
				return os.NewSyscallError(key, err)
			}
		}
		return nil
	})
}

// followForwarding returns the state's sysctls as a change of the namespace's
// forwarding since the capture would have left them.
func (n *Namespace) followForwarding(state *State) (map[string]string, error) {
	if len(state.Forwarding) == 0 {
		return state.Sysctls, nil
	}
	now, err := n.readForwarding()
	sysctls := maps.Clone(state.Sysctls)
	for key, value := range now {
		if _, ok := sysctls[key]; ok && value != state.Forwarding[key] {
			sysctls[key] = value
		}
	}
	return sysctls, err
}

func (s *scope) sysctlFixes(want *State) (fixes []fix, _ error) {
	if len(want.Sysctls) == 0 {
		return nil, nil
	}
	// Other steps can change a sysctl, but the link's message shows that for less.
	spec := s.link.Attrs.Get(unix.IFLA_AF_SPEC)
	summary := slices.Concat(spec.Get(unix.AF_INET).Get(unix.IFLA_INET_CONF), spec.Get(unix.AF_INET6).Get(unix.IFLA_INET6_CONF))
	if len(summary) > 0 && bytes.Equal(summary, s.goodSysctls) {
		return nil, nil
	}
	const mtu = "ipv6.conf.mtu"
	// Backwards, so that stable_secret precedes addr_gen_mode, which needs it and is changed by it.
	keys := slices.Sorted(maps.Keys(want.Sysctls))
	slices.Reverse(keys)
	err := s.withSysctls(s.link.Name, func(d *sysctlDirs) error {
		for _, key := range keys {
			value := want.Sysctls[key]
			what := fmt.Sprintf("sysctl %s=%s", key, value)
			if key == "ipv6.conf.stable_secret" {
				what = "sysctl " + key
			}
			if live, err := d.read(key); err != nil || live != value {
				fixes = append(fixes, fix{what, func() error {
					return s.withSysctls(s.link.Name, func(d *sysctlDirs) error { return d.write(key, value) })
				}})
			} else if key == mtu && want.Link.Carrier && !s.link.Carrier() && value != strconv.Itoa(s.link.MTU) {
				fixes = append(fixes, fix{what, func() error { return errors.New("the kernel resets it when carrier comes") }})
			}
		}
		return nil
	})
	if s.goodSysctls = nil; len(fixes) == 0 && err == nil {
		s.goodSysctls = summary
	}
	return fixes, err
}
