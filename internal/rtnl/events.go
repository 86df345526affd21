package rtnl

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Events is a subscription that is read on demand. The kernel queues an event
// before the request that caused it returns, so Pending knows of every change
// that has been made. vishvananda/netlink delivers events on a goroutine, some
// time later, and cannot say that none is on its way.
type Events struct {
	conn *Conn
	own  uint32 // the port of the Conn that subscribed
}

// Event is one change.
type Event struct {
	Kind    uint16 // such as unix.RTM_NEWROUTE
	Flags   uint16 // such as unix.NLM_F_REPLACE
	Own     bool   // it was requested through the Conn that subscribed
	Payload []byte
}

// Subscribe listens to RTMGRP_* groups. c must have sent a request before, which
// gives it the port by which its own changes are known.
func (c *Conn) Subscribe(groups uint32) (*Events, error) {
	address, err := unix.Getsockname(c.fd)
	if err != nil {
		return nil, os.NewSyscallError("getsockname", err)
	}
	conn, err := c.Spare(c.ns)
	if err != nil {
		return nil, err
	}
	// A routing daemon can be busy. Without the privilege for more room, Pending reports the overflow.
	_ = unix.SetsockoptInt(conn.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20)
	if err := unix.Bind(conn.fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		conn.Close()
		return nil, os.NewSyscallError("bind", err)
	}
	return &Events{conn: conn, own: address.(*unix.SockaddrNetlink).Pid}, nil
}

// Pending returns the events since the last call, without waiting. The error
// matches unix.ENOBUFS if some were lost.
func (e *Events) Pending() (events []Event, _ error) {
	for {
		packet, err := e.conn.receive(true)
		if errors.Is(err, unix.EAGAIN) {
			return events, nil
		} else if err != nil {
			return nil, err
		}
		if len(packet) >= unix.NLMSG_HDRLEN { // each event has a packet of its own
			events = append(events, Event{
				Kind: U16(packet[4:]), Flags: U16(packet[6:]), Own: U32(packet[12:]) == e.own,
				Payload: bytes.Clone(packet[unix.NLMSG_HDRLEN:]),
			})
		}
	}
}

// Close ends the subscription.
func (e *Events) Close() { e.conn.Close() }
