package ipstate

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// Announce tells a link's neighbours of its addresses, with gratuitous ARP and
// unsolicited neighbour advertisements. It has the kernel send them, since
// closing a packet socket takes as long as moving a link.
//
// On a link that is up without carrier yet, the kernel announces the primary IPv4
// addresses once a second for three seconds, and no others. It stops at any change
// of the link. So call Announce last, and once such a link has lost IFF_RUNNING too.
//
// For a moment it changes two sysctls and drops the link's permanent neighbours.
// If the process is killed then, Restore puts them back.
func (n *Namespace) Announce(link string) error {
	d, err := n.openDevice(link, nil)
	if err != nil {
		return err
	}
	defer d.close()
	switch {
	case !d.link.Up() || d.link.Flags&unix.IFF_NOARP != 0 || d.link.Attrs.Get(unix.IFLA_BROADCAST) == nil:
	case d.link.Carrier():
		err = announceNow(d)
	default:
		err = announceSoon(d)
	}
	if err != nil {
		return fmt.Errorf("announce %s: %w", link, err)
	}
	return nil
}

// announceNow sets the broadcast address to what it is. The kernel takes that
// for a change of address, which it announces if asked to, without troubling the driver.
func announceNow(d *device) error {
	neighbors, err := listNeighbors(d)
	if err != nil {
		return err
	}
	errs := []error{withSysctls(d.ns.handle, d.link.Name, func(dirs *sysctlDirs) (err error) {
		for _, key := range []string{"ipv4.conf.arp_notify", "ipv6.conf.ndisc_notify"} {
			value, readErr := dirs.read(key)
			if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
				return readErr
			}
			if value != "0" {
				continue
			}
			if err := dirs.write(key, "1"); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, dirs.write(key, "0")) }()
		}
		return d.conn.SetLink(d.link.Index, rtnl.Attrs{}.Put(unix.IFLA_BROADCAST, d.link.Attrs.Get(unix.IFLA_BROADCAST)))
	})}
	for _, n := range neighbors {
		errs = append(errs, addNeighbor(d, n))
	}
	return errors.Join(errs...)
}

// announceSoon has the kernel resolve the link's own addresses. Asking for one's
// own address is a gratuitous ARP, and the kernel repeats it after this process ends.
func announceSoon(d *device) error {
	addresses, err := listAddresses(d, d.link.Index)
	errs := []error{err}
	for _, a := range addresses {
		if addr := a.Prefix.Addr(); addr.Is4() {
			errs = append(errs, addNeighbor(d, Neighbor{Address: addr, Flags: unix.NTF_USE}))
		}
	}
	return errors.Join(errs...)
}
