package ipstate

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/ethtool"
	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
)

// Namespace is an open network namespace. It keeps the namespace, and any NIC in
// it, alive until Close. No method waits for anything but the kernel. It may be
// used from any goroutine, but from one at a time.
type Namespace struct {
	handle  *namespace.Handle
	nl      *rtnl.Conn
	ethtool *ethtool.Conn // opened at first use
	// sweep goes on reading for the state that was last captured, if that is Partial.
	sweep    *sweep
	sweepFor *State
}

// Open opens the network namespace at path, or the caller's if path is empty.
func Open(path string) (*Namespace, error) {
	handle, err := namespace.Open(path)
	if err != nil {
		return nil, err
	}
	nl, err := rtnl.Dial(handle, unix.NETLINK_ROUTE)
	if err != nil {
		handle.Close()
		return nil, err
	}
	return &Namespace{handle: handle, nl: nl}, nil
}

// Close releases the namespace. It must be called once.
func (n *Namespace) Close() {
	n.dropSweep()
	if n.ethtool != nil {
		n.ethtool.Close()
	}
	n.nl.Close()
	n.handle.Close()
}

// scope is one operation on a namespace: the link it is about, if any, and the
// names of the links met on the way.
type scope struct {
	*Namespace
	link rtnl.Link
	// self is the link's name in the State, which its real name may differ from.
	self  string
	names map[int]string
	// mayGoAhead lets a capture end before all routes are read.
	mayGoAhead bool
	// bare says that the link was down when the restore began, and so had no routes.
	bare bool
	// goodSysctls is the link's summary of its sysctls when all were last read and right.
	goodSysctls []byte
	// skipped names what a restore leaves out, and taken holds the nexthop IDs that others now use.
	skipped []string
	taken   map[uint32]bool
}

func (n *Namespace) scope() *scope { return &scope{Namespace: n, names: map[int]string{}} }

func (n *Namespace) scopeOf(name string) (*scope, error) {
	link, err := n.nl.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("link %s: %w", name, err)
	}
	s := n.scope()
	s.link, s.self = link, link.Name
	return s, nil
}

// refresh reads the link again.
func (s *scope) refresh() error {
	link, err := s.nl.LinkByIndex(s.link.Index)
	if err == nil {
		s.link = link
	}
	return err
}

// nameOf returns "" for a link that has gone.
func (s *scope) nameOf(index int) string {
	if index == s.link.Index {
		return s.self
	}
	name, ok := s.names[index]
	if !ok {
		name = s.nl.LinkName(index)
		s.names[index] = name
	}
	return name
}

func (s *scope) indexOf(name string) (int, error) {
	if name == s.self {
		return s.link.Index, nil
	}
	link, err := s.nl.LinkByName(name)
	if err != nil {
		return 0, fmt.Errorf("link %s: %w", name, err)
	}
	return link.Index, nil
}

// dump is rtnl.Dump for tables that a kernel may be built without.
func dump[T any](s *scope, kind uint16, request []byte, pick func([]byte) (T, bool)) ([]T, error) {
	found, err := rtnl.Dump(s.nl, kind, request, pick)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) {
		return nil, nil
	}
	return found, err
}

// header returns a zeroed message header of a family.
func header(size int, family uint8) rtnl.Attrs {
	h := make(rtnl.Attrs, size)
	h[0] = family
	return h
}
