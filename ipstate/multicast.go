package ipstate

import (
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// multicast lists the groups joined by hand. Only procfs tells them from those
// that protocols and sockets have joined.
func (n *Namespace) multicast(link string) (groups []string, _ error) {
	var table []byte
	err := n.handle.Do(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/dev_mcast")
		return err
	})
	for line := range strings.Lines(string(table)) {
		if !strings.Contains(line, link) {
			continue
		}
		if f := strings.Fields(line); len(f) == 5 && f[1] == link && f[3] != "0" { // index, name, users, by hand, address
			groups = append(groups, formatMAC(parseMAC(f[4])))
		}
	}
	return groups, err
}

func (s *scope) multicastFixes(want *State) (fixes []fix, _ error) {
	if len(want.Multicast) == 0 {
		return nil, nil
	}
	live, err := s.multicast(s.link.Name)
	for _, group := range want.Multicast {
		if !slices.Contains(live, group) {
			fixes = append(fixes, fix{"multicast " + group, func() error { return s.joinMulticast(group) }})
		}
	}
	return fixes, err
}

func (s *scope) joinMulticast(group string) error {
	fd, err := s.handle.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var request struct { // struct ifreq
		name    [unix.IFNAMSIZ]byte
		family  uint16
		address [22]byte
	}
	copy(request.name[:], s.link.Name)
	copy(request.address[:], parseMAC(group))
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCADDMULTI, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}
