package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/linkid"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/nic"
)

// rdmaMakesLink reports whether the loan's link is IPoIB's, over an RDMA device that moves. The
// kernel destroys such a link with each move of the device and makes another, so the device goes first.
func (r *record) rdmaMakesLink() bool {
	return r.HostRDMA != nil && r.Device.LinkType == "infiniband"
}

// findRemadeLink returns the link that the move of the RDMA device has made, and where.
// Older kernels make it on the host, and newer ones in the device's namespace.
func findRemadeLink(ctx context.Context, l *lending) (*netns, rtnl.Link, error) {
	in, r := l.claim.pod, l.record
	link, err := r.Link.Find(in.conn, 0)
	if errors.Is(err, unix.ENODEV) {
		var device nic.Device
		in = l.tx.host
		if device, err = in.find(ctx, nic.Selector{ID: r.Device.ID}); err == nil {
			link, err = in.conn.LinkByIndex(device.Index)
		}
	}
	if err = cmp.Or(err, r.Link.Mark(in.conn, link)); err != nil {
		return nil, link, fmt.Errorf("find the new link of RDMA device %s: %w", r.HostRDMA.Name, err)
	}
	want := &l.podPlan.State.Link
	want.MAC = linkid.SettableMAC(want.MAC, link.MAC.String())
	return in, link, nil
}
