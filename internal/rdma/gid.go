package rdma

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/nsmount"
)

// GID is an entry of a port's GID table.
type GID struct {
	Port, Index int
	Address     netip.Addr // IPv4 if the GID stands for an IPv4 address
	Type        string     // "IB/RoCE v1" or "RoCE v2"
}

// GIDs returns the GIDs of an RDMA device in ns, by port and index. If netdev
// is set, RoCE GIDs are only those of the link with that name in ns. The kernel
// fills the table a moment after an address is added.
func GIDs(ns *namespace.Handle, device, netdev string) ([]GID, error) {
	var own []netip.Addr
	if netdev != "" {
		if err := ns.Do(func() (err error) { own, err = linkGIDs(netdev); return err }); err != nil {
			return nil, fmt.Errorf("read the addresses of %s: %w", netdev, err)
		}
	}
	fs, err := nsmount.Sysfs(ns)
	if err != nil {
		return nil, fmt.Errorf("read the GIDs of %s: %w", device, err)
	}
	defer fs.Close()
	gids, err := readGIDs(fs.Path()+"/class/infiniband/"+device, netdev, own)
	if err != nil {
		return nil, fmt.Errorf("read the GIDs of %s: %w", device, err)
	}
	return gids, nil
}

// linkGIDs returns the GIDs that a link gives rise to. In shared mode the table
// has the links of every namespace, so the name alone does not tell.
func linkGIDs(name string) ([]netip.Addr, error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return nil, err
	}
	addresses, err := link.Addrs()
	if err != nil {
		return nil, err
	}
	var own []netip.Addr
	if m := link.HardwareAddr; len(m) == 6 {
		own = append(own, netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}))
	}
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own, nil
}

func readGIDs(deviceDir, netdev string, own []netip.Addr) ([]GID, error) {
	ports, err := os.ReadDir(deviceDir + "/ports")
	if err != nil {
		return nil, err
	}
	var gids []GID
	for _, port := range ports {
		// An unused entry reads as an error, or as zeros.
		read := func(name string) string {
			b, _ := os.ReadFile(deviceDir + "/ports/" + port.Name() + "/" + name)
			return strings.TrimSpace(string(b))
		}
		entries, err := os.ReadDir(deviceDir + "/ports/" + port.Name() + "/gids")
		if err != nil {
			return nil, err
		}
		filter := netdev != "" && read("link_layer") != "InfiniBand"
		for _, entry := range entries {
			addr, err := netip.ParseAddr(read("gids/" + entry.Name()))
			if err != nil || addr.IsUnspecified() || addr == netip.AddrFrom16([16]byte{0xfe, 0x80}) {
				continue
			}
			gid := GID{Address: addr.Unmap(), Type: read("gid_attrs/types/" + entry.Name())}
			if filter && (read("gid_attrs/ndevs/"+entry.Name()) != netdev || !slices.Contains(own, gid.Address)) {
				continue
			}
			gid.Port, _ = strconv.Atoi(port.Name())
			gid.Index, _ = strconv.Atoi(entry.Name())
			gids = append(gids, gid)
		}
	}
	slices.SortFunc(gids, func(a, b GID) int { return cmp.Or(a.Port-b.Port, a.Index-b.Index) })
	return gids, nil
}
