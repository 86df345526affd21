package ipstate

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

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
	live, err := s.readListed(s.link.Name, keys)
	for i, key := range keys {
		value := want.Sysctls[key]
		switch {
		case live[i] == nil || *live[i] != value:
			fixes = append(fixes, fix{describeSysctl(key, value), func() error {
				return s.withSysctls(s.link.Name, func(d *sysctlDirs) error { return d.write(key, value) })
			}})
		case key == mtu && want.Link.Carrier && !s.link.Carrier() && value != strconv.Itoa(s.link.MTU):
			fixes = append(fixes, fix{describeSysctl(key, value), func() error { return errors.New("the kernel resets it when carrier comes") }})
		}
	}
	if s.goodSysctls = nil; len(fixes) == 0 && err == nil {
		s.goodSysctls = summary
	}
	return fixes, err
}

func describeSysctl(key, value string) string {
	if key == "ipv6.conf.stable_secret" {
		return "sysctl " + key
	}
	return "sysctl " + key + "=" + value
}

// readListed returns the value of each key, or nil if it cannot be read. A long list is read by two threads.
func (n *Namespace) readListed(link string, keys []string) ([]*string, error) {
	const each = 64
	values, errs := make([]*string, len(keys)), make([]error, 2)
	read := func(from, to int) error {
		return n.withSysctls(link, func(d *sysctlDirs) error {
			for i := from; i < to; i++ {
				if value, err := d.read(keys[i]); err == nil {
					values[i] = &value
				}
			}
			return nil
		})
	}
	var wg sync.WaitGroup
	if len(keys) > each {
		wg.Go(func() { errs[1] = read(each, len(keys)) })
	}
	errs[0] = read(0, min(each, len(keys)))
	wg.Wait()
	return values, errors.Join(errs...)
}
