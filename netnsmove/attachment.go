package netnsmove

import (
	"cmp"
	"context"
	"fmt"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/nic"
)

// An attachment is one way in which a pod can have a NIC. Nothing else in a loan
// depends on which it is.
type attachment interface {
	// check refuses a NIC or a Config that cannot work in this way.
	check(l *lending) error
	// reserve prepares what can exist before the pod does.
	reserve(l *lending) error
	// plan completes the record, and changes nothing.
	plan(l *lending) error
	// attach gives the pod what plan has recorded.
	attach(ctx context.Context, l *lending) error
	// detach takes that back, however far attach came, and adds to the return's
	// report. It can be repeated.
	detach(ctx context.Context, b *returning, at *location) error
}

func attachmentOf(loan Loan) attachment {
	switch {
	case loan.Child != nil:
		return childLink{}
	case loan.Device.Linkless():
		return linklessDevice{}
	}
	return movedLink{}
}

// checkSpare refuses a device that cannot be taken from the host, or that the node needs.
func checkSpare(d nic.Device, allowProtected bool) error {
	switch {
	case d.Unavailable != "":
		return fmt.Errorf("%w: %s", ErrUnavailable, d.Unavailable)
	case d.Protected != "" && !allowProtected:
		return fmt.Errorf("%w: %s", ErrProtected, d.Protected)
	}
	return nil
}

// checkLink refuses an MTU or a MAC that a link cannot take.
func checkLink(link rtnl.Link, mostMTU int, s settings) error {
	var c checker
	c.number("mtu", int(s.pod.Link.MTU), link.MinMTU, cmp.Or(mostMTU, 65535))
	if mac := s.pod.Link.MAC; mac != "" && len(mac) != len(link.MAC.String()) {
		c.fail("mac", mac, fmt.Sprintf("this NIC's addresses have %d bytes", len(link.MAC)))
	}
	return c.err()
}
