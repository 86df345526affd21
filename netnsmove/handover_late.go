package netnsmove

import (
	"context"
	"errors"

	"github.com/niclend/niclend/internal/netmanager"
	"github.com/niclend/niclend/nic"
)

// handOverLate gives a NIC to a NetworkManager that was dead or slow at its return, and
// has since found it configured and kept off. It is a second return of a NIC that is
// home already, so what the administrator has added survives it, and so does a crash.
func handOverLate(ctx context.Context, t *transaction, id string) error {
	if err := t.lockLoan(ctx, id); err != nil {
		return err
	}
	h, err := t.lender.readHandover(id)
	if h == nil || h.Absent == nil {
		return err
	}
	if r, err := peekRecord(t.lender.store, id); err != nil || r != nil {
		return err // its return will do this
	}
	device, err := t.host.find(ctx, nic.Selector{ID: id})
	if errors.Is(err, nic.ErrNotFound) {
		return t.lender.writeHandover(id, nil)
	} else if err != nil {
		return err
	}
	node, err := netmanager.NodeOf(t.host.handle)
	if err != nil {
		return err
	}
	status, err := node.Status(device.Index)
	if status.Profile != "" && !status.Written.Equal(h.Absent.Written) { // it has the NIC again
		return t.lender.forgetAbsent(id)
	} else if !status.External {
		return err
	}
	r, err := foreignRecord(ctx, t.host, ForeignLoan{Owner: Owner{ID: "handover"}, Name: device.Name, HostName: device.Name})
	if err != nil {
		return err
	}
	if r.state, err = t.host.state.Capture(device.Name); err != nil {
		return err
	}
	if r.state.DaemonProtocols, r.Manager = t.lender.daemons, h.absentManager(r.state); r.Manager == nil {
		return t.lender.forgetAbsent(id)
	}
	if _, err := t.run(ctx, verbAdopt, adoption{t.lender.store, r}); err != nil {
		return err
	}
	if err := giveBack(ctx, t, r).Err; err != nil {
		return err
	}
	return t.lender.forgetAbsent(id) // a manager that is there and refuses is not asked for ever
}

func (l *Lender) forgetAbsent(id string) error {
	h, err := l.readHandover(id)
	if h == nil {
		return err
	}
	h.Absent = nil
	return l.writeHandover(id, h)
}

// handOverAll does that for each NIC that needs it.
func (l *Lender) handOverAll(ctx context.Context) error {
	ids, err := l.handovers.Keys()
	var late []string
	for _, id := range ids {
		if h, _ := l.readHandover(id); h != nil && h.Absent != nil { // the next loan warns of one that cannot be read
			late = append(late, id)
		}
	}
	if len(late) == 0 || ctx.Err() != nil {
		return err
	}
	return errors.Join(l.sideBySide(l.host.Netns, len(late), func(t *transaction, i int) error { return handOverLate(ctx, t, late[i]) })...)
}
