package netlab

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func (c *command) address() {
	const (
		forever  = 0xffffffff
		ifaProto = 11
	)
	if c.accept("flush") {
		c.flushAddresses()
		return
	}
	op := c.verb(unix.RTM_NEWADDR)
	var (
		a                      attrs
		local, peer, broadcast []byte
		bits, peerBits, scope  uint8
		index, flags           uint32
		derive                 bool
		lifetimes              = map[string]uint32{}
	)
	for c.more() {
		switch word := c.next(); word {
		case "dev":
			index = c.dev()
		case "peer":
			peer, peerBits = c.parsePrefix(c.next())
		case "brd", "broadcast":
			if derive = c.accept("+"); !derive {
				broadcast = c.ip()
			}
		case "label":
			a.add(unix.IFA_LABEL, text(c.next()))
		case "scope":
			scope = c.scope()
		case "metric":
			a.add(unix.IFA_RT_PRIORITY, u32(c.number()))
		case "proto":
			a.add(ifaProto, []byte{c.octet()})
		case "valid_lft", "preferred_lft":
			lifetimes[word] = c.named(map[string]uint32{"forever": forever})
		case "noprefixroute":
			flags |= unix.IFA_F_NOPREFIXROUTE
		case "nodad":
			flags |= unix.IFA_F_NODAD
		case "home":
			flags |= unix.IFA_F_HOMEADDRESS
		case "mngtmpaddr":
			flags |= unix.IFA_F_MANAGETEMPADDR
		default:
			if local != nil {
				c.unknown(word)
			}
			local, bits = c.parsePrefix(word)
		}
	}
	if peer == nil {
		peer, peerBits = local, bits
	}
	if derive && len(peer) == 4 && peerBits <= 30 {
		broadcast = bytes.Clone(peer)
		for bit := peerBits; bit < 32; bit++ {
			broadcast[bit/8] |= 0x80 >> (bit % 8)
		}
	}
	if broadcast != nil {
		a.add(unix.IFA_BROADCAST, broadcast)
	}
	if len(lifetimes) > 0 {
		valid, ok := lifetimes["valid_lft"]
		if !ok {
			valid = forever
		}
		preferred, ok := lifetimes["preferred_lft"]
		if !ok {
			preferred = valid
		}
		a.add(unix.IFA_CACHEINFO, u32(preferred, valid, 0, 0))
	}
	a.add(unix.IFA_LOCAL, local)
	a.add(unix.IFA_ADDRESS, peer)
	a.add(unix.IFA_FLAGS, u32(flags))
	c.send(op, []byte{c.family, peerBits, 0, scope}, u32(index), a)
	if c.err == nil && c.family == unix.AF_INET6 && op.kind == unix.RTM_NEWADDR {
		c.fail(awaitAddress(int(index), local))
	}
}

// awaitAddress waits until a new IPv6 address is usable, if its link does no duplicate
// detection. Even then the address is tentative until a kernel worker has run.
func awaitAddress(index int, ip net.IP) error {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return err
	}
	detects, err := os.ReadFile(sysctlPath("ipv6/conf/" + link.Attrs().Name + "/accept_dad"))
	if err != nil || string(detects) != "0\n" {
		return err
	}
	return poll(patience, func() error {
		addrs, err := netlink.AddrList(link, netlink.FAMILY_V6)
		if slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return a.IP.Equal(ip) && a.Flags&unix.IFA_F_TENTATIVE != 0 }) {
			return fmt.Errorf("%s stays tentative", ip)
		}
		return err
	})
}

func (c *command) flushAddresses() {
	c.accept("dev")
	index := u32(c.dev())
	if c.more() {
		c.unknown(c.next())
	}
	for _, message := range c.send(operation{unix.RTM_GETADDR, unix.NLM_F_DUMP}, []byte{c.family, 0, 0, 0}, u32(0)) {
		if c.err == nil && bytes.Equal(message[4:8], index) {
			c.send(operation{kind: unix.RTM_DELADDR}, message)
			if errors.Is(c.err, unix.EADDRNOTAVAIL) { // It went with its primary.
				c.err = nil
			}
		}
	}
}
