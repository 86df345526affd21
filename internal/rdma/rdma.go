// Package rdma lists, moves and renames RDMA devices over netlink, and reads their GIDs.
package rdma

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
)

// ErrUnsupported means that the kernel has no RDMA subsystem.
var ErrUnsupported = errors.New("the kernel has no RDMA support")

// From the kernel's rdma/rdma_netlink.h.
const (
	nldev         = 5 << 10
	cmdGet        = nldev + 1
	cmdSet        = nldev + 2
	cmdSysGet     = nldev + 6
	cmdGetCharDev = nldev + 15

	attrDevIndex    = 1
	attrDevName     = 2
	attrPortIndex   = 3
	attrNetnsMode   = 66
	attrNetnsFd     = 68
	attrCharDevType = 69
	attrCharDevName = 70
	attrCharDev     = 72
)

// Device is an RDMA device.
type Device struct {
	Index uint32 // global, and the same after a move
	Name  string
}

// CharDevice is a character device through which a process uses RDMA.
type CharDevice struct {
	Path         string
	Major, Minor uint32
}

// Conn reaches the RDMA devices that one namespace can see, and keeps that
// namespace alive. It is not safe for concurrent use.
type Conn struct {
	conn *rtnl.Conn
	ns   *namespace.Handle
}

// Dial opens a connection in ns, which must stay open as long as it does. The
// error matches ErrUnsupported if that is the cause.
func Dial(ns *namespace.Handle) (*Conn, error) {
	conn, err := rtnl.Dial(ns, unix.NETLINK_RDMA)
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil, ErrUnsupported
	}
	if err != nil {
		return nil, fmt.Errorf("open RDMA netlink: %w", err)
	}
	return &Conn{conn, ns}, nil
}

// Close releases the connection.
func (c *Conn) Close() { c.conn.Close() }

// Exclusive reports whether each device belongs to one namespace. Otherwise
// every namespace sees them all, and none can be moved.
func (c *Conn) Exclusive() (bool, error) {
	reply, err := c.conn.Get(cmdSysGet, nil)
	if err != nil {
		return false, fmt.Errorf("read the RDMA namespace mode: %w", err)
	}
	shared := rtnl.Attrs(reply).Get(attrNetnsMode)
	if shared == nil {
		return false, errors.New("read the RDMA namespace mode: the reply has none")
	}
	return rtnl.U8(shared) == 0, nil
}

// Devices lists the devices that the namespace can see.
func (c *Conn) Devices() ([]Device, error) {
	devices, err := rtnl.Dump(c.conn, cmdGet, nil, func(m []byte) (Device, bool) {
		attrs := rtnl.Attrs(m)
		d := Device{Index: rtnl.U32(attrs.Get(attrDevIndex)), Name: rtnl.String(attrs.Get(attrDevName))}
		return d, d.Name != ""
	})
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	return devices, nil
}

// Move sends a device to another namespace, which recreates its character
// devices. The error matches unix.EOPNOTSUPP in shared mode and for a driver
// that cannot move, and unix.EINVAL if the device is not in this namespace.
func (c *Conn) Move(index uint32, to *namespace.Handle) error {
	// The kernel takes the sending thread's namespace for the source, not the socket's.
	err := c.ns.Do(func() error { return c.conn.Do(cmdSet, 0, device(index).PutU32(attrNetnsFd, uint32(to.Fd()))) })
	if err != nil {
		return fmt.Errorf("move RDMA device %d: %w", index, err)
	}
	return nil
}

// Rename renames a device. Names are global: the error matches unix.EEXIST if
// a device in any namespace has this one.
func (c *Conn) Rename(index uint32, name string) error {
	if err := c.conn.Do(cmdSet, 0, device(index).PutString(attrDevName, name)); err != nil {
		return fmt.Errorf("rename RDMA device %d to %q: %w", index, name, err)
	}
	return nil
}

// CharDevices returns a device's uverbs device, the umad and issm devices of
// its ports, and rdma_cm, as they are now. It leaves out those that the device
// or the kernel does not have.
func (c *Conn) CharDevices(index uint32) ([]CharDevice, error) {
	reply, err := c.conn.Get(cmdGet, device(index))
	if err != nil {
		return nil, fmt.Errorf("read RDMA device %d: %w", index, err)
	}
	requests := []rtnl.Attrs{device(index).PutString(attrCharDevType, "uverbs")}
	// Ports count from 1, except for the one port of a switch.
	last := rtnl.U32(rtnl.Attrs(reply).Get(attrPortIndex))
	for port := min(1, last); port <= last; port++ {
		for _, kind := range []string{"umad", "issm"} {
			requests = append(requests, device(index).PutU32(attrPortIndex, port).PutString(attrCharDevType, kind))
		}
	}
	requests = append(requests, rtnl.Attrs{}.PutString(attrCharDevType, "rdma_cm"))

	var devices []CharDevice
	for _, request := range requests {
		reply, err := c.conn.Get(cmdGetCharDev, request)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("find %s of RDMA device %d: %w", rtnl.String(request.Get(attrCharDevType)), index, err)
		}
		attrs := rtnl.Attrs(reply)
		if name := rtnl.String(attrs.Get(attrCharDevName)); name != "" {
			number := rtnl.U64(attrs.Get(attrCharDev))
			devices = append(devices, CharDevice{"/dev/infiniband/" + name, unix.Major(number), unix.Minor(number)})
		}
	}
	return devices, nil
}

func device(index uint32) rtnl.Attrs { return rtnl.Attrs{}.PutU32(attrDevIndex, index) }
