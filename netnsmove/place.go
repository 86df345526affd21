package netnsmove

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// place is a namespace that is open for the length of one call.
type place struct {
	handle *namespace.Handle
	id     namespace.ID
	nl     *rtnl.Conn
	ip     *ipstate.Namespace
}

// newPlace takes the handle over, also when it fails.
func newPlace(handle *namespace.Handle) (*place, error) {
	p := &place{handle: handle}
	// One visit to the namespace serves all three.
	err := handle.Do(func() (err error) {
		if p.id, err = handle.ID(); err != nil {
			return err
		}
		if p.nl, err = rtnl.Dial(handle, unix.NETLINK_ROUTE); err != nil {
			return err
		}
		p.ip, err = ipstate.Open("")
		return err
	})
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *place) close() {
	if p == nil {
		return
	}
	if p.ip != nil {
		p.ip.Close()
	}
	if p.nl != nil {
		p.nl.Close()
	}
	p.handle.Close()
}

// has reports whether a link other than the one with index except has the name or altname.
func (p *place) has(name string, except int) bool {
	link, err := p.nl.LinkByName(name)
	return err == nil && link.Index != except
}

// call is one call of a Lender's method, with the host open.
type call struct {
	*Lender
	home *place
}

func (l *Lender) begin() (*call, error) {
	handle, err := namespace.Open(l.host.Netns)
	if err != nil {
		return nil, fmt.Errorf("the host's namespace: %w", err)
	}
	home, err := newPlace(handle)
	if err != nil {
		return nil, fmt.Errorf("the host's namespace: %w", err)
	}
	return &call{Lender: l, home: home}, nil
}

func (c *call) end() { c.home.close() }

// nicOptions makes package nic look at a place.
func (c *call) nicOptions(p *place) nic.Options {
	opts := c.host
	opts.Netns = p.handle.Path()
	return opts
}

// openPod opens a namespace that a caller named.
func (c *call) openPod(path string) (*place, error) {
	bad := func(reason string) error { return &FieldError{Field: "netns", Value: path, Reason: reason} }
	if path == "" {
		return nil, bad("the path of a network namespace is required")
	}
	handle, err := namespace.Open(path)
	if err != nil {
		return nil, bad(errors.Unwrap(err).Error())
	}
	if handle.Is(c.home.handle) {
		handle.Close()
		return nil, bad("this is the host's own namespace")
	}
	return newPlace(handle)
}

// lastingPath returns a path that means the same to other processes.
func lastingPath(path string) string {
	for _, own := range [][2]string{{"/proc/self/", ""}, {"/proc/thread-self/", ""}, {"/dev/fd/", "fd/"}} {
		if rest, ok := strings.CutPrefix(path, own[0]); ok {
			return fmt.Sprintf("/proc/%d/%s%s", os.Getpid(), own[1], rest)
		}
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// openNetns opens the loan's namespace, or returns nil if its path is gone.
func (r *record) openNetns() *namespace.Handle {
	if r.Netns == "" {
		return nil
	}
	if handle := namespace.OpenAs(r.Netns, r.NetnsID); handle != nil {
		return handle
	}
	// A path in /proc was only ever one of many ways to a namespace.
	if strings.HasPrefix(r.Netns, "/proc/") {
		return namespace.Search(r.NetnsID)
	}
	// A daemon that lacks the host's mount must not take a live pod for dead.
	return namespace.OpenAsInit(r.Netns, r.NetnsID)
}

// openPod is like openNetns for a place.
func (r *record) openPod() (*place, error) {
	if handle := r.openNetns(); handle != nil {
		return newPlace(handle)
	}
	return nil, nil
}
