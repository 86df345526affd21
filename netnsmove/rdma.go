package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rdma"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// rdmaDevice is an RDMA device that moves with a loan. A pod can rename it, but
// its index is the same in every namespace.
type rdmaDevice struct {
	Index uint32 `json:"index"`
	Name  string `json:"name"`
}

// RDMAOf describes the RDMA device that the owner's pod has now, or returns nil if it has none. Unlike
// Loan.RDMA, it knows of one that another program has moved in. It changes nothing. The error
// matches ErrNoLoan if the owner has no NIC in a pod, and ErrDrift if the pod is gone.
func (l *Lender) RDMAOf(_ context.Context, owner Owner) (*RDMA, error) {
	r, err := lentTo(l.store, owner)
	if err != nil {
		return nil, err
	}
	pod, err := openPod(r)
	if pod == nil {
		return nil, cmp.Or(err, fmt.Errorf("%w: the namespace %s is gone", ErrDrift, r.Netns))
	}
	defer pod.close()
	var device *rdma.Device
	if r.HostRDMA != nil {
		device, err = rdma.ByIndex(pod.handle, r.HostRDMA.Index)
	} else if r.RDMA != nil {
		device, err = rdma.ByName(pod.handle, r.RDMA.Name)
	}
	if device == nil {
		return nil, err
	}
	r.RDMA = &RDMA{Name: device.Name, Exclusive: r.HostRDMA != nil}
	_, err = describeRDMA(pod, r)
	return r.RDMA, err
}

// planRDMA decides whether the NIC's RDMA device moves: it does in exclusive
// mode, and in shared mode every namespace sees it already.
func planRDMA(host *netns, r *record, leave bool) (err error) {
	switch {
	case r.Device.RDMA == nil:
		return nil
	case r.movesNIC():
		if r.SoftRDMA, err = softRDMAOf(host, r.Device.Index); err != nil {
			return err
		}
	case r.Device.RDMA.Software != "":
		r.Warnings = append(r.Warnings, "RDMA device "+r.Device.RDMA.Name+" stays on the host: it serves only the NIC's own link")
		return nil
	}
	r.RDMA = &RDMA{Name: r.Device.RDMA.Name}
	for _, char := range r.Device.RDMA.CharDevices {
		r.RDMA.CharDevices = append(r.RDMA.CharDevices, char.Path)
	}
	device, err := rdma.ByName(host.handle, r.RDMA.Name)
	if device == nil || r.Device.RDMA.Software != "" {
		return err
	}
	exclusive, err := rdma.Exclusive(host.handle)
	switch {
	case !exclusive:
	case r.Child != nil || r.Device.Port != "":
		r.RDMA = nil
		r.Warnings = append(r.Warnings, "RDMA device "+device.Name+" stays on the host: it is exclusive, and serves other interfaces too")
	case leave:
		r.RDMA, r.HostRDMA = nil, &rdmaDevice{Index: device.Index, Name: device.Name}
	default:
		r.RDMA.Exclusive, r.HostRDMA = true, &rdmaDevice{Index: device.Index, Name: device.Name}
	}
	return err
}

func moveRDMAIn(host, pod *netns, r *record) error {
	if r.RDMA == nil || !r.RDMA.Exclusive {
		return nil
	}
	device, err := rdma.ByIndex(host.handle, r.HostRDMA.Index)
	if device == nil {
		return cmp.Or(err, fmt.Errorf("RDMA device %s has gone", r.HostRDMA.Name))
	}
	return device.Move(pod.handle)
}

// awaitGIDs reports whether the record has the GIDs of addresses that were added at
// the given time, or has waited long enough for them.
func awaitGIDs(pod *netns, r *record, added time.Time) (done bool, _ error) {
	const gidDelay = 300 * time.Millisecond
	complete, err := describeRDMA(pod, r)
	return err == nil && (complete || time.Since(added) >= gidDelay), err
}

// describeRDMA reads what a move and the pod's addresses have changed. The kernel fills
// a RoCE table a moment after each address, and complete says whether it has.
func describeRDMA(pod *netns, r *record) (complete bool, _ error) {
	if r.RDMA == nil {
		return true, nil
	}
	device, err := rdma.ByName(pod.handle, r.RDMA.Name)
	if device == nil {
		return true, err
	}
	if r.RDMA.CharDevices, err = charDevices(pod, device, r.SoftRDMA); err != nil {
		return false, err
	}
	netdev := r.Interface.Name
	if !r.hasLink() {
		netdev = ""
	}
	gids, err := rdma.GIDs(pod.handle, r.RDMA.Name, netdev)
	if err != nil {
		r.Warnings = append(r.Warnings, "GIDs unknown: "+err.Error())
		return true, nil
	}
	r.RDMA.GIDs = nil
	for _, g := range gids {
		r.RDMA.GIDs = append(r.RDMA.GIDs, GID{Port: g.Port, Index: g.Index, Address: g.Address, Type: g.Type})
	}
	lacking := slices.ContainsFunc(r.Interface.Addresses, func(a netip.Prefix) bool {
		return !slices.ContainsFunc(gids, func(g rdma.GID) bool { return g.Address == a.Addr() })
	})
	return !lacking || r.Device.LinkType != "ether" || r.Device.RDMA.Software == rdma.SoftIWARP, nil
}

// charDevices returns those of a NIC's RDMA device, and of any software devices that it has besides.
func charDevices(pod *netns, device *rdma.Device, software []softRDMA) ([]string, error) {
	paths, err := device.CharDevices()
	for _, s := range software {
		if err != nil || s.Name == device.Name {
			continue
		}
		var other *rdma.Device
		var more []string
		if other, err = rdma.ByName(pod.handle, s.Name); other != nil {
			more, err = other.CharDevices()
		}
		paths = append(paths, slices.DeleteFunc(more, func(path string) bool { return slices.Contains(paths, path) })...)
	}
	return paths, err
}

// returnRDMA brings the RDMA device home and restores its name.
func returnRDMA(ctx context.Context, b *returning, at *location) (isHome bool, _ error) {
	host, want := b.tx.host, b.record.HostRDMA
	if want == nil {
		return true, nil
	}
	device, err := rdma.ByIndex(host.handle, want.Index)
	if device == nil && err == nil {
		device, err = fetchRDMA(host, want.Index, at.pod, b.thorough)
	}
	if device == nil && err == nil {
		device, err = presentRDMA(ctx, host, b.record.Device.ID)
	}
	switch {
	case errors.Is(err, nic.ErrNotFound):
		b.skip("rdma", want.Name, "its hardware no longer exists")
	case err != nil:
		return false, err
	case device == nil:
		b.waitFor("rdma", want.Name, "the device has not come home")
	case device.Name != want.Name:
		if err := device.Rename(want.Name); err != nil {
			b.add(ipstate.Report{Left: []ipstate.Item{{Kind: "rdma", Key: want.Name, Cause: err.Error()}}})
		}
	}
	return device != nil, nil
}

// fetchRDMA moves a device to the host from the pod, which may be nil, or if thorough
// is set from any namespace. It returns nil if it finds none.
func fetchRDMA(host *netns, index uint32, pod *netns, thorough bool) (*rdma.Device, error) {
	fetch := func(ns *namespace.Handle) error {
		device, err := rdma.ByIndex(ns, index)
		switch {
		case errors.Is(err, fs.ErrPermission):
			return nil
		case device == nil:
			return err
		case ns.Is(host.handle): // it has arrived meanwhile
			return fs.SkipAll
		}
		return cmp.Or(device.Move(host.handle), fs.SkipAll)
	}
	var err error
	if pod != nil {
		err = fetch(pod.handle)
	}
	if err == nil && thorough {
		err = namespace.Each(fetch)
	}
	if err != nil && !errors.Is(err, fs.SkipAll) {
		return nil, err
	}
	return rdma.ByIndex(host.handle, index)
}

// presentRDMA returns the device that a NIC has on the host now, or nil. A driver that
// was reloaded has made a new one. The error matches nic.ErrNotFound if the NIC is gone.
func presentRDMA(ctx context.Context, host *netns, id string) (*rdma.Device, error) {
	device, err := host.find(ctx, nic.Selector{ID: id})
	if device.RDMA != nil {
		return rdma.ByName(host.handle, device.RDMA.Name)
	}
	return nil, err
}
