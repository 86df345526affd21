package ipstate

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// interfaceID is the lower half of an IPv6 address.
type interfaceID [8]byte

func interfaceIDOf(addr netip.Addr) interfaceID {
	bytes := addr.As16()
	return interfaceID(bytes[8:])
}

// linkAddresses lists the link's addresses, with the protocol of those that the kernel made.
// Before Linux 5.18 it reports none, so where no address has one, their form has to tell.
func linkAddresses(d *device) ([]liveAddress, error) {
	live, err := listAddresses(d, d.link.Index)
	if err != nil || slices.ContainsFunc(live, func(a liveAddress) bool { return a.KernelMade() }) {
		return live, err
	}
	const (
		genModeEUI64 = 0 // IN6_ADDR_GEN_MODE_EUI64
		telling      = addressSettings | unix.IFA_F_PERMANENT
	)
	inet6 := d.link.Attrs.Get(unix.IFLA_AF_SPEC).Get(unix.AF_INET6)
	fromMAC := eui64(d.link.MAC)
	makesEUI64 := rtnl.U8(inet6.Get(unix.IFLA_INET6_ADDR_GEN_MODE)) == genModeEUI64

	// A router's prefix is completed from the token or the MAC. A link-local address may show an earlier MAC.
	ids := append(slices.Clone(fromMAC), interfaceIDOf(rtnl.Addr(inet6.Get(unix.IFLA_INET6_TOKEN))))
	for _, a := range live {
		addr := a.Prefix.Addr()
		if id := interfaceIDOf(addr); addr.Is6() && addr.IsLinkLocalUnicast() && id[3] == 0xff && id[4] == 0xfe {
			ids = append(ids, id)
		}
	}
	for i, a := range live {
		addr := a.Prefix.Addr()
		if addr.Is4() || a.Prefix.Bits() != 64 || a.Protocol != 0 {
			continue
		}
		hashed := a.status&unix.IFA_F_STABLE_PRIVACY != 0 // only the kernel can set this flag
		switch id := interfaceIDOf(addr); {
		case addr.IsLinkLocalUnicast():
			if hashed || makesEUI64 && a.status&telling == unix.IFA_F_PERMANENT && slices.Contains(fromMAC, id) {
				live[i].Protocol = ifaProtoKernelLL
			}
		case hashed, a.status&telling == unix.IFA_F_MANAGETEMPADDR && slices.Contains(ids, id):
			live[i].Protocol = ifaProtoKernelRA
		}
	}
	return live, nil
}

// eui64 returns the identifier that the kernel makes of an Ethernet or InfiniBand address, if it is either.
func eui64(mac []byte) []interfaceID {
	switch len(mac) {
	case 6:
		return []interfaceID{{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}}
	case 20:
		id := interfaceID(mac[12:])
		id[0] |= 2
		return []interfaceID{id}
	}
	return nil
}
