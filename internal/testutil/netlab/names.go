package netlab

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// WatchNames subscribes to the namespace's link events. The function that it returns gives the
// names, sorted, under which links have arrived or changed since it was last called. It leaves out
// the links that are there now, until they leave or are renamed. It holds the namespace until the test ends.
func (ns *NS) WatchNames(t testing.TB) (seen func() []string) {
	t.Helper()
	fd, err := in(ns, func() (int, error) {
		return unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	})
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	must(t, unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}))
	links, err := in(ns, netlink.LinkList)
	must(t, err)
	resident := map[int]string{}
	for _, link := range links {
		resident[link.Attrs().Index] = link.Attrs().Name
	}
	return func() (names []string) {
		t.Helper()
		packet := make([]byte, 1<<16)
		for {
			size, err := unix.Read(fd, packet)
			if errors.Is(err, unix.EAGAIN) {
				slices.Sort(names)
				return slices.Compact(names)
			}
			must(t, err)
			link, err := netlink.LinkDeserialize(nil, packet[unix.NLMSG_HDRLEN:size])
			must(t, err)
			switch attrs := link.Attrs(); {
			case binary.NativeEndian.Uint16(packet[4:]) == unix.RTM_DELLINK:
				delete(resident, attrs.Index)
			case resident[attrs.Index] != attrs.Name:
				names = append(names, attrs.Name)
			}
		}
	}
}
