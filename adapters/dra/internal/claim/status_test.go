package claim

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestStatusHoldsSixteenAddresses(t *testing.T) {
	var n NIC
	for i := range 40 {
		n.Interface.Addresses = append(n.Interface.Addresses, netip.MustParsePrefix(fmt.Sprintf("192.0.2.%d/24", i/2)))
	}
	status := deviceStatus(condition{Reason: reasonAttached}, n)
	if ips, message := status.NetworkData.IPs, *status.Conditions[0].Message; len(ips) != 16 || ips[15] != "192.0.2.15/24" || !strings.Contains(message, "of the 20") {
		t.Errorf("the status has %v and says %q", ips, message)
	}
}
