package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rdma"
	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// rdmaDevice is an RDMA device that moves with a loan. A pod can rename it, but
// its index is the same in every namespace.
type rdmaDevice struct {
	Index uint32 `json:"index"`
	Name  string `json:"name"`
}

// withRDMA calls fn with the RDMA device that match picks in a namespace, and
// reports whether there is one.
func withRDMA(ns *namespace.Handle, match func(rdma.Device) bool, fn func(*rdma.Conn, rdma.Device) error) (bool, error) {
	conn, err := rdma.Dial(ns)
	if errors.Is(err, rdma.ErrUnsupported) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer conn.Close()
	devices, err := conn.Devices()
	if i := slices.IndexFunc(devices, match); i >= 0 {
		return true, fn(conn, devices[i])
	}
	return false, err
}

func (d *rdmaDevice) is(other rdma.Device) bool { return other.Index == d.Index }

func (r *RDMA) is(other rdma.Device) bool { return other.Name == r.Name }

// planRDMA decides whether the NIC's RDMA device moves: it does in exclusive
// mode, and in shared mode every namespace sees it already.
func (j *job) planRDMA(r *record) error {
	if j.device.RDMA == nil {
		return nil
	}
	r.RDMA = &RDMA{Name: j.device.RDMA.Name}
	for _, char := range j.device.RDMA.CharDevices {
		r.RDMA.CharDevices = append(r.RDMA.CharDevices, char.Path)
	}
	_, err := withRDMA(j.home.handle, r.RDMA.is, func(conn *rdma.Conn, d rdma.Device) error {
		exclusive, err := conn.Exclusive()
		switch {
		case !exclusive:
		case r.Child != nil || j.device.Port != "":
			r.RDMA, r.Warnings = nil, append(r.Warnings, "RDMA device "+d.Name+" stays on the host: it is exclusive, and serves other interfaces too")
		default:
			r.RDMA.Exclusive, r.HostRDMA = true, &rdmaDevice{Index: d.Index, Name: d.Name}
		}
		return err
	})
	return err
}

func (j *job) moveRDMAIn(r *record) error {
	if r.HostRDMA == nil {
		return nil
	}
	found, err := withRDMA(j.home.handle, r.HostRDMA.is, func(conn *rdma.Conn, d rdma.Device) error { return conn.Move(d.Index, j.pod.handle) })
	if err == nil && !found {
		err = fmt.Errorf("RDMA device %s has gone", r.HostRDMA.Name)
	}
	return err
}

// describeRDMA reads what a move and the pod's addresses have changed.
func (j *job) describeRDMA(ctx context.Context, r *record) error {
	if r.RDMA == nil {
		return nil
	}
	found, err := withRDMA(j.pod.handle, r.RDMA.is, func(conn *rdma.Conn, d rdma.Device) error {
		chars, err := conn.CharDevices(d.Index)
		r.RDMA.CharDevices = nil
		for _, char := range chars {
			r.RDMA.CharDevices = append(r.RDMA.CharDevices, char.Path)
		}
		return err
	})
	if !found || err != nil {
		return err
	}
	// The kernel fills a RoCE table from a work queue, a moment after each address.
	for deadline := time.Now().Add(300 * time.Millisecond); ; {
		gids, err := rdma.GIDs(j.pod.handle, r.RDMA.Name, r.Interface.Name)
		if err != nil {
			r.Warnings = append(r.Warnings, "GIDs unknown: "+err.Error())
			return nil
		}
		r.RDMA.GIDs = nil
		for _, g := range gids {
			r.RDMA.GIDs = append(r.RDMA.GIDs, GID{Port: g.Port, Index: g.Index, Address: g.Address, Type: g.Type})
		}
		lacking := slices.ContainsFunc(r.Interface.Addresses, func(a netip.Prefix) bool {
			return !slices.ContainsFunc(gids, func(g rdma.GID) bool { return g.Address == a.Addr() })
		})
		if !lacking || r.Device.LinkType != "ether" || time.Now().After(deadline) || !wait.For(ctx, 10*time.Millisecond) {
			return nil
		}
	}
}

// returnRDMA brings the RDMA device home and restores its name. It travels apart
// from the link, so it is looked for apart.
func (c *call) returnRDMA(ctx context.Context, r *record, w whereabouts, quick bool) error {
	want := r.HostRDMA
	if want == nil || w.gone {
		return nil
	}
	rename := func(conn *rdma.Conn, d rdma.Device) error {
		if d.Name == want.Name {
			return nil
		}
		if err := conn.Rename(d.Index, want.Name); err != nil {
			return &ipstate.IncompleteError{Missing: []string{"RDMA name " + want.Name + ": " + err.Error()}}
		}
		return nil
	}
	fetch := func(ns *namespace.Handle) (bool, error) {
		return withRDMA(ns, want.is, func(conn *rdma.Conn, d rdma.Device) error {
			if ns.Is(c.home.handle) {
				return nil
			}
			return conn.Move(d.Index, c.home.handle)
		})
	}
	found, err := fetch(c.home.handle)
	if !found && err == nil && w.pod != nil {
		found, err = fetch(w.pod.handle)
	}
	if !found && err == nil && !quick {
		for ns := range namespace.All() {
			found, err = fetch(ns)
			if ns.Close(); found {
				break
			}
			err = nil // one that this process may not enter
		}
	}
	if err != nil {
		return err
	}
	if found, err = withRDMA(c.home.handle, want.is, rename); found || err != nil {
		return err
	}
	// A driver that was reloaded has made a new device.
	if d, err := nic.Find(ctx, nic.Selector{ID: r.Device.ID}, c.nicOptions(c.home)); err == nil && d.RDMA != nil {
		if found, err := withRDMA(c.home.handle, (&RDMA{Name: d.RDMA.Name}).is, rename); found || err != nil {
			return err
		}
	}
	return waitingFor("RDMA device " + want.Name + " has not come home")
}
