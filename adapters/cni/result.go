package cni

import (
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/netnsmove"
)

// parseResult reads a result of any version from 0.3.0, since the later ones
// only add keys. Without data the result is empty.
func parseResult(data []byte) (*types100.Result, error) {
	r := &types100.Result{}
	if len(data) > 0 {
		if err := json.Unmarshal(data, r); err != nil {
			return nil, err
		}
	}
	switch {
	case slices.Contains(r.Interfaces, nil):
		return nil, errors.New("an entry of interfaces is null")
	case slices.ContainsFunc(r.IPs, func(ip *types100.IPConfig) bool { return ip == nil || ip.Address.IP == nil }):
		return nil, errors.New("an entry of ips has no address")
	case slices.ContainsFunc(r.Routes, func(r *types.Route) bool { return r == nil || r.Dst.IP == nil }):
		return nil, errors.New("an entry of routes has no dst")
	}
	r.CNIVersion = latestVersion
	return r, nil
}

// report adds a loan to the result of the plugins before this one.
func (n *netConf) report(r *types100.Result, loan netnsmove.Loan, ipam *types100.Result) {
	link := loan.Interface
	index := len(r.Interfaces)
	entry := &types100.Interface{Name: link.Name, Mac: link.MAC, Mtu: link.MTU, Sandbox: loan.Netns}
	if pci := loan.Device.PCI; pci != nil && loan.Child == nil {
		entry.PciID = pci.Address
	}
	r.Interfaces = append(r.Interfaces, entry)

	// IPAM's addresses come first, as a runtime takes the first for the pod's. They
	// are reported even for a device driven from user space, which has no link to hold them.
	var allocated []string
	for _, ip := range ipam.IPs {
		allocated = append(allocated, ip.Address.String())
		r.IPs = append(r.IPs, &types100.IPConfig{Interface: &index, Address: ip.Address, Gateway: ip.Gateway})
	}
	for _, address := range link.Addresses {
		if !slices.Contains(allocated, address.String()) {
			r.IPs = append(r.IPs, &types100.IPConfig{Interface: &index, Address: ipNet(address), Gateway: gatewayOf(address, link.Routes).AsSlice()})
		}
	}
	if loan.Device.Userspace != nil {
		r.Routes = append(r.Routes, ipam.Routes...)
	}
	for _, route := range link.Routes {
		// Before 1.1.0 a route has no table, and would be taken for one of the main table.
		if reported := resultRoute(route); reported != nil && (reported.Table == nil || n.CNIVersion >= "1.1.0") {
			r.Routes = append(r.Routes, reported)
		}
	}
	if !n.DNS.IsEmpty() {
		r.DNS = n.DNS
	} else if !ipam.DNS.IsEmpty() {
		r.DNS = ipam.DNS
	}
}

// gatewayOf returns the other end of a point-to-point subnet, else the gateway
// of a default route in the address's subnet, else the zero Addr.
func gatewayOf(address netip.Prefix, routes []netnsmove.Route) netip.Addr {
	if addr := address.Addr(); address.Bits() == addr.BitLen()-1 {
		if addr == address.Masked().Addr() {
			return addr.Next()
		}
		return addr.Prev()
	}
	for _, r := range routes {
		gateway, err := netip.ParseAddr(r.Gateway)
		if err == nil && (r.Destination == "0.0.0.0/0" || r.Destination == "::/0") && address.Contains(gateway) {
			return gateway
		}
	}
	return netip.Addr{}
}

func resultRoute(r netnsmove.Route) *types.Route {
	dst, err := netip.ParsePrefix(r.Destination)
	if err != nil {
		addr, err := netip.ParseAddr(r.Destination)
		if err != nil {
			return nil
		}
		dst = netip.PrefixFrom(addr, addr.BitLen())
	}
	route := &types.Route{Dst: ipNet(dst), GW: net.ParseIP(r.Gateway), MTU: r.MTU, AdvMSS: r.AdvMSS, Priority: r.Metric}
	if r.Table != 0 && r.Table != unix.RT_TABLE_MAIN {
		route.Table = &r.Table
	}
	return route
}

func ipNet(p netip.Prefix) net.IPNet {
	return net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
