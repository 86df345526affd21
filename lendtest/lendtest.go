// Package lendtest gives a test a throw-away host with NICs, and pods to lend them to.
//
// They are network namespaces and veths on the real kernel. The package touches none of the
// machine's own interfaces, runs no outside program, and needs no root where the kernel allows
// user namespaces. What a test makes is removed when it ends, and tests can run in parallel.
//
//	func TestMain(m *testing.M) { lendtest.Main(m) }
//
//	func TestDriver(t *testing.T) {
//		node := lendtest.NewNode(t)
//		node.AddNIC("rail0", "192.0.2.10/24", "192.0.2.1/24")
//		pod, before := node.NewPod(), node.Host.Remember(t)
//
//		lender, err := netnsmove.New(node.Options())
//		// Lend rail0 to pod.Path, look at the pod, and return the NIC.
//
//		before.Expect(t)
//		node.ExpectNoLoan()
//	}
//
// A function that takes a test, or belongs to a Node, fails that test if it cannot do its
// job. Call it from the test's goroutine.
package lendtest

import (
	"context"
	"fmt"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// Main runs a package's tests and exits. Call it from TestMain; nothing else here works without it.
//
// It starts the test binary again in network, mount and PID namespaces of its own, with an empty
// /run and /var/lib and no way out. Whatever the tests start ends with them.
func Main(m *testing.M) { netlab.Main(m) }

// Eventually calls check until it returns nil. After 20 seconds it fails the test with the last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	netlab.Eventually(t, check)
}

// Node is a host whose NICs are cabled to a switch. It starts with one NIC, mgmt0 at
// 203.0.113.10/24, which has the default route and so is protected. The zero value is not usable:
// call NewNode or NewLocalNode.
type Node struct {
	Host, Switch *Netns
	// StateDir is an empty directory for the node's records.
	StateDir string

	cordonDir string
	t         testing.TB
	rig       *netlab.Rig
}

// NewNode makes a node whose host is a new namespace. Give Options to the code under test.
func NewNode(t testing.TB) *Node {
	t.Helper()
	return newNode(t, netlab.NewNS(t))
}

// NewLocalNode makes a node whose host is the test process's own namespace, which Main has
// made. It is for code that takes no path of a host. Only one can exist at a time.
func NewLocalNode(t testing.TB) *Node {
	t.Helper()
	return newNode(t, netlab.Current(t))
}

func newNode(t testing.TB, host *netlab.NS) *Node {
	t.Helper()
	rig := netlab.NewRigOn(t, host)
	return &Node{Host: wrap(host), Switch: wrap(rig.Switch), StateDir: t.TempDir(), cordonDir: t.TempDir(), t: t, rig: rig}
}

// Options make a Lender work on this node.
func (n *Node) Options() netnsmove.Options {
	return netnsmove.Options{StateDir: n.StateDir, CordonDir: n.cordonDir, Host: nic.Options{Netns: n.Host.Path}}
}

// AddNIC gives the host a NIC that is up and has carrier. Its far end is the switch's link
// "sw-" + name. Each of the two gets its address, such as "192.0.2.10/24", unless that is empty.
//
// The NIC is a veth, so it dies with a namespace that it is in, where hardware would come home.
func (n *Node) AddNIC(name, address, switchAddress string) {
	n.t.Helper()
	n.rig.NIC(name, address, switchAddress)
}

// NewPod makes a pod's namespace, with eth0 at 100.64.0.2/24 and a default route.
func (n *Node) NewPod() *Netns {
	n.t.Helper()
	return wrap(n.rig.Pod())
}

// ExpectNoLoan fails the test unless StateDir has, or soon has, no loan or reservation.
func (n *Node) ExpectNoLoan() {
	n.t.Helper()
	Eventually(n.t, func() error {
		lender, err := netnsmove.New(n.Options())
		if err != nil {
			return err
		}
		loans, err := lender.Loans(context.Background())
		if len(loans) > 0 {
			return fmt.Errorf("%s is still %s, by %s", loans[0].ID, loans[0].Phase, loans[0].Owner)
		}
		return err
	})
}
