package cni

import (
	"io"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types020 "github.com/containernetworking/cni/pkg/types/020"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/adapters/internal/ipam"
	"github.com/niclend/niclend/netnsmove"
)

// prevResult returns an empty result if the runtime sent none.
func (n *netConf) prevResult() (*types100.Result, error) {
	result, err := ipam.ParseResult(n.PrevResult)
	if err != nil {
		return nil, failf(types.ErrDecodingFailure, "prevResult: %w", err)
	}
	return result, nil
}

func printResult(w io.Writer, result *types100.Result, version string) error {
	if version < "0.3.0" && len(result.IPs) == 0 { // the library would refuse to convert it
		return (&types020.Result{CNIVersion: version, DNS: result.DNS}).PrintTo(w)
	}
	answer, err := result.GetAsVersion(version)
	if err != nil {
		return err
	}
	return answer.PrintTo(w)
}

// report adds a loan to the result of the plugins before this one.
func (n *netConf) report(r *types100.Result, loan netnsmove.Loan, allocated *types100.Result) {
	link := loan.Interface
	index := len(r.Interfaces)
	entry := &types100.Interface{Name: link.Name, Mac: link.MAC, Sandbox: loan.Netns}
	if n.CNIVersion >= "1.1.0" || !n.isDropIn() {
		entry.Mtu = link.MTU
		if pci := loan.Device.PCI; pci != nil && loan.Child == nil {
			entry.PciID = pci.Address
		}
	}
	r.Interfaces = append(r.Interfaces, entry)

	// IPAM's addresses come first, as a runtime takes the first for the pod's.
	var listed []string
	for _, ip := range allocated.IPs {
		listed = append(listed, ip.Address.String())
		r.IPs = append(r.IPs, &types100.IPConfig{Interface: &index, Address: ip.Address, Gateway: ip.Gateway})
	}
	for _, address := range link.Addresses {
		if !slices.Contains(listed, address.String()) {
			r.IPs = append(r.IPs, &types100.IPConfig{Interface: &index, Address: ipNet(address), Gateway: gatewayOf(address, link.Routes).AsSlice()})
		}
	}
	r.Routes = append(r.Routes, n.routes(loan, allocated)...)
	if !n.DNS.IsEmpty() {
		r.DNS = n.DNS
	} else if !allocated.DNS.IsEmpty() {
		r.DNS = allocated.DNS
	}
}

// routes lists a loan's routes as they are in the pod. host-device passes IPAM's on as it
// got them, and so does this plugin in its place, or where there is no link to have them.
func (n *netConf) routes(loan netnsmove.Loan, allocated *types100.Result) (routes []*types.Route) {
	if n.isDropIn() || loan.Device.Linkless() {
		routes = allocated.Routes
	}
	passedOn := routes
	for _, route := range loan.Interface.Routes {
		// Before 1.1.0 a route has no table, and would be taken for one of the main table.
		r := resultRoute(route)
		if r == nil || r.Table != nil && n.CNIVersion < "1.1.0" {
			continue
		}
		isPassedOn := slices.ContainsFunc(passedOn, func(p *types.Route) bool {
			sameMetric := p.Priority == r.Priority || p.Priority == 0 && r.Dst.IP.To4() == nil // IPv6 always has one
			return describes(p, route) && sameMetric && tableOf(p) == tableOf(r)
		})
		if !isPassedOn {
			routes = append(routes, r)
		}
	}
	return routes
}

func tableOf(r *types.Route) int {
	if r.Table == nil || *r.Table == 0 {
		return unix.RT_TABLE_MAIN
	}
	return *r.Table
}

// describes reports whether a result's route stands for one of a loan. One that names no gateway may have any.
func describes(r *types.Route, route netnsmove.Route) bool {
	return ipam.Destination(r) == route.Destination && (r.GW == nil || r.GW.IsUnspecified() || r.GW.String() == route.Gateway)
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
