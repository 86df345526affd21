package nri

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// nodeAddresses returns the addresses from which kubelet probes a pod. They are
// whatever the node's routes choose, often a bridge's and not the node IP.
func nodeAddresses(podIPs []string) (addrs []netip.Addr, _ error) {
	for _, text := range podIPs {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			continue
		}
		// Connecting a UDP socket looks up the route and sends nothing.
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 9)))
		if isOutOfResources(err) {
			return nil, fmt.Errorf("find the address that kubelet probes from: %w", err)
		} else if err != nil {
			continue // kubelet cannot reach it either
		}
		addrs = append(addrs, conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone(""))
		_ = conn.Close()
	}
	return addrs, nil
}

func isOutOfResources(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EAGAIN}, errno)
}
