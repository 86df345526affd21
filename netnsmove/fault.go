package netnsmove

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// Fault says why a NIC is of no use at present. The zero value means that none is known.
// A link that is set down has none, since its carrier cannot be told.
type Fault struct {
	// Cause is a phrase for people, such as "it has no carrier".
	Cause string `json:"cause"`
	// Since is when a program on the node first saw the fault. The kernel keeps no such time.
	Since time.Time `json:"since"`
}

const (
	causeNoCarrier = "it has no carrier"
	causeGone      = "it is gone"
)

// faultNote is kept for as long as a fault lasts, so that every program gives the same Since.
type faultNote struct {
	Fault
	// CarrierUps is the kernel's count. It tells an outage from an earlier one whose end nobody saw.
	CarrierUps uint32 `json:"carrierUps,omitempty"`
}

// examine sets the NICs' faults. A NIC of which it cannot tell keeps the one that it had.
func (l *Lender) examine(ctx context.Context, nics []NIC) error {
	noted, err := l.faults.Keys()
	if err != nil {
		return err
	}
	for i := range nics {
		n := &nics[i]
		var old faultNote
		if slices.Contains(noted, n.Device.ID) {
			old = l.readFault(n.Device.ID)
		}
		now, isKnown := l.diagnose(*n)
		switch {
		case !isKnown, now.Cause == old.Cause && now.CarrierUps == old.CarrierUps:
			now = old
		case now.Cause != "":
			now.Since = time.Now().UTC()
			l.noteFault(ctx, n.Device.ID, now)
		}
		if n.Fault = now.Fault; now.Cause != "" {
			noted = slices.DeleteFunc(noted, func(id string) bool { return id == n.Device.ID })
		}
	}
	for _, id := range noted {
		l.noteFault(ctx, id, faultNote{})
	}
	return nil
}

// diagnose looks at a NIC wherever it is. The note lacks its time.
func (l *Lender) diagnose(n NIC) (_ faultNote, isKnown bool) {
	because := func(cause string) (faultNote, bool) { return faultNote{Fault: Fault{Cause: cause}}, true }
	for _, loan := range n.Loans {
		switch {
		case loan.Phase == PhaseDamaged:
			return because("its loan record is damaged")
		case loan.hidesNIC() && len(loan.Unfinished) > 0:
			return because("its return is unfinished: " + loan.Unfinished[0])
		case !loan.takesLink():
		case loan.Phase != PhaseLent:
			return faultNote{}, false
		default:
			link, err := l.linkInPod(loan)
			if errors.Is(err, ErrDrift) || errors.Is(err, unix.ENODEV) {
				return because("its link is no longer in its pod")
			}
			return carrierFault(link), err == nil
		}
	}
	if n.Fault.Cause != "" || !n.Device.Up || n.Device.Carrier {
		return because(n.Fault.Cause)
	}
	link, err := l.linkOnHost(n.Device.Index)
	return carrierFault(link), err == nil
}

func carrierFault(link rtnl.Link) faultNote {
	if !link.Up() || link.Carrier() {
		return faultNote{}
	}
	return faultNote{Fault: Fault{Cause: causeNoCarrier}, CarrierUps: rtnl.U32(link.Attrs.Get(unix.IFLA_CARRIER_UP_COUNT))}
}

func (l *Lender) linkOnHost(index int) (rtnl.Link, error) {
	host, err := namespace.Open(l.host.Netns)
	if err != nil {
		return rtnl.Link{}, err
	}
	defer host.Close()
	conn, err := rtnl.Dial(host, unix.NETLINK_ROUTE)
	if err != nil {
		return rtnl.Link{}, err
	}
	defer conn.Close()
	return conn.LinkByIndex(index)
}

// readFault takes a note that cannot be read for none. That costs only its time.
func (l *Lender) readFault(id string) (note faultNote) {
	stored, err := l.faults.Read(id)
	if err != nil || json.Unmarshal(stored.Detail, &note) != nil {
		return faultNote{}
	}
	return note
}

// noteFault writes a note, or removes it if it has no cause. A failure costs only its time too.
func (l *Lender) noteFault(ctx context.Context, id string, note faultNote) {
	if _, err := os.Stat(l.stateDir); err != nil { // a mere look at a node does not set it up
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	unlock, err := l.faults.Lock(ctx, id)
	if err == nil {
		defer unlock()
		if note.Cause == "" {
			err = l.faults.Remove(id)
		} else {
			detail, _ := json.Marshal(note) // it holds only plain values
			err = l.faults.Write(ipstate.Record{Key: id, Detail: detail})
		}
	}
	if err != nil {
		l.log.Debug("cannot note since when a NIC has had its fault", "nic", id, "error", err)
	}
}
