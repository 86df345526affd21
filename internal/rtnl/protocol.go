package rtnl

import (
	"fmt"
	"strconv"

	"github.com/vishvananda/netlink"
)

// ProtocolName returns a route's protocol as ip-route prints it: "bgp", or a number.
func ProtocolName(protocol uint8) string { return netlink.RouteProtocol(protocol).String() }

// ParseProtocol takes what ProtocolName returns, or a number.
func ParseProtocol(text string) (uint8, error) {
	for n := range 256 {
		if text == ProtocolName(uint8(n)) || text == strconv.Itoa(n) {
			return uint8(n), nil
		}
	}
	return 0, fmt.Errorf("%.40q is no routing protocol: want a name such as bgp or bird, or a number up to 255", text)
}
