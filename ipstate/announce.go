package ipstate

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// Announce tells a link's neighbours of its addresses, with gratuitous ARP and
// unsolicited neighbour advertisements. It has the kernel send them, since
// closing a packet socket takes as long as moving a link.
//
// On a link that is up without carrier yet, the kernel sends the IPv4
// announcements once a second for three seconds, and IPv6 gets none.
//
// For a moment it changes two sysctls and drops the link's permanent neighbours.
// If the process is killed then, Restore puts them back.
func (n *Namespace) Announce(link string) error {
	s, err := n.scopeOf(link)
	if err != nil {
		return err
	}
	switch {
	case !s.link.Up() || s.link.Flags&unix.IFF_NOARP != 0 || s.link.Attrs.Get(unix.IFLA_BROADCAST) == nil:
	case s.link.Carrier():
		err = s.announceNow()
	default:
		err = s.announceSoon()
	}
	if err != nil {
		return fmt.Errorf("announce %s: %w", link, err)
	}
	return nil
}

// announceNow sets the broadcast address to what it is. The kernel takes that
// for a change of address, which it announces if asked to, without troubling the driver.
func (s *scope) announceNow() error {
	neighbors, err := s.neighbors()
	if err != nil {
		return err
	}
	errs := []error{s.withSysctls(s.link.Name, func(d *sysctlDirs) (err error) {
		for _, key := range []string{"ipv4.conf.arp_notify", "ipv6.conf.ndisc_notify"} {
			if value, _ := d.read(key); value == "0" && d.write(key, "1") == nil {
				defer func() { err = errors.Join(err, d.write(key, value)) }()
			}
		}
		return s.nl.SetLink(s.link.Index, rtnl.Attrs{}.Put(unix.IFLA_BROADCAST, s.link.Attrs.Get(unix.IFLA_BROADCAST)))
	})}
	for _, n := range neighbors {
		errs = append(errs, s.addNeighbor(n))
	}
	return errors.Join(errs...)
}

// announceSoon has the kernel resolve the link's own addresses. Asking for one's
// own address is a gratuitous ARP, and the kernel repeats it after this process ends.
func (s *scope) announceSoon() error {
	addresses, err := s.addresses(s.link.Index)
	errs := []error{err}
	for _, a := range addresses {
		if addr := a.Prefix.Addr(); addr.Is4() {
			errs = append(errs, s.addNeighbor(Neighbor{Address: addr, Flags: unix.NTF_USE}))
		}
	}
	return errors.Join(errs...)
}
