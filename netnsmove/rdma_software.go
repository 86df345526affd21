package netnsmove

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/niclend/niclend/internal/rdma"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// softRDMA is an rxe or siw device of a NIC. Each move of the link destroys
// it, so it is made anew in the pod, and again on the host.
type softRDMA struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// softRDMAOf lists the software devices over a link.
func softRDMAOf(ns *netns, index int) (own []softRDMA, _ error) {
	all, err := rdma.ListSoftware(ns.handle)
	for _, s := range all {
		if s.LinkIndex == index {
			own = append(own, softRDMA{Name: s.Name, Type: s.Type})
		}
	}
	return own, err
}

// awaitSoftRDMA makes the devices in the pod, each once the kernel has freed its name.
// The loan goes on without one that this kernel cannot run there, and warns of it.
func (l *lending) awaitSoftRDMA() (done bool, _ error) {
	const patience = 5 * time.Second
	pod, r := l.claim.pod, l.record
	for _, s := range r.SoftRDMA[l.softRDMATried:] {
		var obstacle error
		err := rdma.AddSoftware(pod.handle, s.Name, s.Type, r.Interface.Name)
		switch {
		case errors.Is(err, rdma.ErrBusy) && time.Since(l.applied) < patience:
			return false, nil
		case errors.Is(err, errors.ErrUnsupported):
			obstacle, err = err, nil
		case err == nil:
			obstacle, err = keepIfUsable(l.tx.host, pod, s)
		}
		if err != nil {
			return false, fmt.Errorf("make the %s device %s in the pod: %w", s.Type, s.Name, err)
		}
		l.softRDMATried++
		if obstacle == nil {
			continue
		}
		r.Warnings = append(r.Warnings, fmt.Sprintf("the pod does not get the %s device %s: %v", s.Type, s.Name, obstacle))
		if r.RDMA != nil && r.RDMA.Name == s.Name {
			r.RDMA = nil
		}
	}
	return true, nil
}

// keepIfUsable deletes a device that was just made in the pod if it is of no use there, and says why.
func keepIfUsable(host, pod *netns, s softRDMA) (obstacle, _ error) {
	device, err := rdma.ByName(pod.handle, s.Name)
	works := true
	if device == nil && err == nil {
		obstacle = errors.New("in exclusive mode, this kernel keeps it on the host")
		device, err = rdma.ByName(host.handle, s.Name)
	} else if s.Type == rdma.SoftRoCE && err == nil {
		works, err = rdma.ReceivesRoCE(pod.handle)
	}
	if !works {
		obstacle = errors.New("this kernel's soft-RoCE carries traffic only in the host's namespace")
	}
	if obstacle == nil || device == nil || err != nil {
		return obstacle, err
	}
	return obstacle, device.Delete()
}

// restoreSoftRDMA makes the devices over a link that is back on the host.
func restoreSoftRDMA(b *returning, link rtnl.Link) error {
	if len(b.record.SoftRDMA) == 0 {
		return nil
	}
	// For a moment after the move, the kernel lists a device that it is about to delete.
	if b.homeSince.IsZero() {
		b.homeSince = time.Now()
	}
	isSettled := time.Since(b.homeSince) > 500*time.Millisecond
	present, err := softRDMAOf(b.tx.host, link.Index)
	if err != nil {
		return err
	}
	for _, s := range b.record.SoftRDMA {
		item := ipstate.Item{Kind: "rdma", Key: s.Name}
		if slices.Contains(b.report.Restored, item) || isSettled && slices.ContainsFunc(present, func(p softRDMA) bool { return p.Type == s.Type }) {
			continue
		}
		if err := rdma.AddSoftware(b.tx.host.handle, s.Name, s.Type, link.Name); err != nil {
			item.Cause = err.Error()
			b.add(ipstate.Report{Left: []ipstate.Item{item}, Waiting: errors.Is(err, rdma.ErrBusy)})
		} else {
			b.add(ipstate.Report{Restored: []ipstate.Item{item}})
		}
	}
	return nil
}
