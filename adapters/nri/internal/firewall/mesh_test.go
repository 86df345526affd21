package firewall_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/niclend/niclend/internal/testutil/wiretest"
)

// mesh exempts a user other than the test's.
const mesh = `
mesh:
  exemptUID: %d
  exemptInterfaces: [eth0]
  inbound: {port: 15006, exemptPorts: [81], exemptCIDRs: [192.0.2.200, "2001:db8:1::200"]}
  outbound: {port: 15001, exemptPorts: [82], exemptCIDRs: [192.0.2.128/25, "2001:db8:1::200/120"]}`

func TestMesh(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	wiretest.Serve(t, l.pod, 15001, 15006)
	l.apply(fmt.Sprintf(mesh, os.Getuid()+1))
	for _, to := range []string{"192.0.2.2:80", "[2001:db8:1::2]:80", "192.0.2.2:82"} {
		l.greeted(l.rail, to, "port 15006 for "+to)
	}
	for _, to := range []string{"192.0.2.1:80", "[2001:db8:1::1]:80", "192.0.2.1:81"} {
		l.greeted(l.pod, to, "port 15001 for "+to)
	}
	l.greeted(l.rail, "192.0.2.2:81", "port 81")
	l.greeted(l.rail, "192.0.2.200>192.0.2.2:80", "port 80")
	l.greeted(l.rail, "2001:db8:1::200>[2001:db8:1::2]:80", "port 80")
	l.greeted(l.node, "198.51.100.2:80", "port 80")
	l.greeted(l.pod, "192.0.2.1:82", "port 82")
	for _, to := range []string{"192.0.2.200:80", "[2001:db8:1::200]:80", "198.51.100.1:80", "127.0.0.1:80", "[::1]:80", "192.0.2.2:80"} {
		l.greeted(l.pod, to, "port 80")
	}

	conn, _, err := wiretest.Dial(l.pod, "192.0.2.1:80", wiretest.Patience)
	must(t, err)
	defer conn.Close()
	l.apply(fmt.Sprintf(mesh, os.Getuid()))
	l.greeted(l.pod, "192.0.2.1:80", "port 80")
	must(t, echo(conn, 10, wiretest.Patience))

	l.apply(`policy: {egress: {}}`)
	l.greeted(l.rail, "192.0.2.2:80", "port 80")
}

func TestPolicySeesTheOriginalDestination(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	wiretest.Serve(t, l.pod, 15001, 15006)
	l.apply(fmt.Sprintf(mesh, os.Getuid()+1), `policy: {ingress: {allow: [{ports: [{port: 80}]}]}, egress: {allow: [{ports: [{port: 80}]}]}}`)
	for _, to := range []string{"192.0.2.2:80", "[2001:db8:1::2]:80"} {
		l.greeted(l.rail, to, "port 15006 for "+to)
	}
	for _, to := range []string{"192.0.2.1:80", "[2001:db8:1::1]:80"} {
		l.greeted(l.pod, to, "port 15001 for "+to)
	}
	l.shut(l.rail, "192.0.2.2:83", "192.0.2.2:15006", "[2001:db8:1::2]:83")
	l.shut(l.pod, "192.0.2.1:83", "[2001:db8:1::1]:83")
}
