package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const server = "198.18.0.1:8080"

// lab is a host whose nic0 is cabled to a switch, and an empty pod. It lasts as
// long as the process.
type lab struct {
	host, pod        *netlink.Handle
	podNetns, farEnd netns.NsHandle
}

func newLab() (*lab, error) {
	l := &lab{}
	var far *netlink.Handle
	var err error
	if l.host, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, err
	}
	if l.podNetns, l.pod, err = newNamespace(); err != nil {
		return nil, err
	}
	if l.farEnd, far, err = newNamespace(); err != nil {
		return nil, err
	}
	nic0 := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "port0", PeerNamespace: netlink.NsFd(l.farEnd)}
	nic0.Name, nic0.MTU = "nic0", 9000
	if err := l.host.LinkAdd(nic0); err != nil {
		return nil, fmt.Errorf("create a veth pair: %w", err)
	}
	port, err := far.LinkByName("port0")
	if err != nil {
		return nil, err
	}
	return l, errors.Join(
		far.LinkSetUp(port),
		far.AddrAdd(port, &netlink.Addr{IPNet: cidr("192.0.2.1/24")}),
		far.AddrAdd(port, &netlink.Addr{IPNet: cidr("198.18.0.1/32")}),
		l.host.LinkSetUp(nic0),
		l.host.AddrAdd(nic0, &netlink.Addr{IPNet: cidr("192.0.2.10/24")}),
		l.host.RouteAdd(&netlink.Route{LinkIndex: nic0.Index, Dst: cidr("198.18.0.0/15"), Gw: net.IP{192, 0, 2, 1}, Priority: 50}),
		l.host.NeighAdd(&netlink.Neigh{
			LinkIndex: nic0.Index, IP: net.IP{192, 0, 2, 77}, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 0x77}, State: netlink.NUD_PERMANENT,
		}),
	)
}

func (l *lab) podPath() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), l.podNetns) }

// callServer connects from the pod to a server behind the switch, which says whom it sees.
func (l *lab) callServer() (string, error) {
	var listener net.Listener
	var conn net.Conn
	if err := inside(l.farEnd, func() (err error) { listener, err = net.Listen("tcp", server); return err }); err != nil {
		return "", err
	}
	defer listener.Close()
	go func() {
		if peer, err := listener.Accept(); err == nil {
			caller, _, _ := net.SplitHostPort(peer.RemoteAddr().String())
			fmt.Fprint(peer, "hello, ", caller)
			peer.Close()
		}
	}()
	if err := inside(l.podNetns, func() (err error) { conn, err = net.DialTimeout("tcp", server, 30*time.Second); return err }); err != nil {
		return "", err
	}
	defer conn.Close()
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// meddle does what a pod with CAP_NET_ADMIN may do.
func (l *lab) meddle() error {
	link, err := l.pod.LinkByName("net1")
	if err != nil {
		return err
	}
	return errors.Join(
		l.pod.LinkSetDown(link),
		l.pod.LinkSetName(link, "mine"),
		l.pod.LinkSetMTU(link, 1300),
		l.pod.LinkSetHardwareAddr(link, net.HardwareAddr{2, 0, 0, 0, 0, 0x99}),
		l.pod.AddrDel(link, &netlink.Addr{IPNet: cidr("192.0.2.10/24")}),
	)
}

// show prints a link's IPv4 configuration as the kernel has it.
func show(title string, ns *netlink.Handle, name string) error {
	link, err := ns.LinkByName(name)
	if err != nil {
		return err
	}
	addresses, err1 := ns.AddrList(link, netlink.FAMILY_V4)
	routes, err2 := ns.RouteList(link, netlink.FAMILY_V4)
	neighbors, err3 := ns.NeighList(link.Attrs().Index, netlink.FAMILY_V4)
	fmt.Printf("%s:\n  link      %s mtu %d mac %s\n", title, name, link.Attrs().MTU, link.Attrs().HardwareAddr)
	for _, a := range addresses {
		fmt.Println("  address  ", a.IPNet)
	}
	for _, r := range routes {
		if r.Gw != nil {
			fmt.Println("  route    ", r.Dst, "via", r.Gw, "metric", r.Priority)
		}
	}
	for _, n := range neighbors {
		if n.State == netlink.NUD_PERMANENT {
			fmt.Println("  neighbour", n.IP, "at", n.HardwareAddr)
		}
	}
	fmt.Println()
	return errors.Join(err1, err2, err3)
}

func newNamespace() (ns netns.NsHandle, handle *netlink.Handle, err error) {
	if err := onOwnThread(func() (err error) { ns, err = netns.New(); return err }); err != nil {
		return ns, nil, err
	}
	handle, err = netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	return ns, handle, err
}

func inside(ns netns.NsHandle, fn func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(ns); err != nil {
			return err
		}
		return fn()
	})
}

// onOwnThread lets fn change its thread's namespace: the thread is never used again.
func onOwnThread(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- fn()
	}()
	return <-done
}

func cidr(text string) *net.IPNet {
	network, _ := netlink.ParseIPNet(text)
	return network
}
