package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/niclend/niclend/nic"
)

// NIC is one of the node's NICs, whether it is on the host or in a pod. It is a snapshot.
type NIC struct {
	// Device is the NIC as it is on the host. While a loan has it away, it is as it was
	// there, so that a driver can go on offering it under the same description.
	Device nic.Device
	// Loans are every program's loans and reservations of it. Only children make several.
	Loans []Loan
	// Fault is zero for a healthy NIC.
	Fault Fault
	// Cordon is set if the NIC, or the parent of a virtual function, is out of service.
	Cordon *Cordon
}

// IsFree reports whether the NIC is fit to offer: it is healthy, has no loan or cordon,
// and can be lent without an override.
func (n NIC) IsFree() bool {
	return n.Device.Lendable() && len(n.Loans) == 0 && n.Fault.Cause == "" && n.Cordon == nil
}

// NICs lists the node's NICs, sorted by ID: those that nic.List gives, and those that are
// away on loan or are cordoned and gone. A NIC that is lent or returned during the call is
// listed all the same. It takes no NIC's lock and changes no link, but it notes in the state
// directory since when a NIC has had its fault.
//
// If only the records cannot be read, the error comes with a list that may lack loans.
func (l *Lender) NICs(ctx context.Context) ([]NIC, error) {
	s, err := l.survey(ctx, survey{})
	if s.devices == nil {
		return nil, err
	}
	nics := s.nics()
	if err != nil {
		return nics, err
	}
	return nics, l.examine(ctx, nics)
}

// Find describes the one NIC that a selector means, as NICs would. Unlike nic.Find, it knows
// a NIC that is away by the name and MAC that it had on the host. The errors are those of
// nic.Find and NICs.
func (l *Lender) Find(ctx context.Context, selector nic.Selector) (NIC, error) {
	onHost, notOnHost := nic.Find(ctx, selector, l.host)
	if notOnHost != nil && !errors.Is(notOnHost, nic.ErrNotFound) {
		return NIC{}, notOnHost
	}
	// Of a NIC that is gone, or whose record is damaged, only the ID is known.
	isSelected := func(d nic.Device) bool {
		return selector.Matches(d) || d.Kind == "" && selector.Matches(nic.Device{ID: d.ID, Name: d.ID, PCI: &nic.PCI{Address: d.ID}})
	}
	nics, err := l.NICs(ctx)
	nics = slices.DeleteFunc(nics, func(n NIC) bool {
		return n.Device.ID != onHost.ID && (notOnHost == nil || !isSelected(n.Device))
	})
	switch {
	case len(nics) == 1:
		return nics[0], err
	case len(nics) > 1:
		return NIC{}, fmt.Errorf("%w: %v matches %s and %s", nic.ErrAmbiguous, selector, nics[0].Device.ID, nics[1].Device.ID)
	}
	return NIC{Device: onHost}, cmp.Or(err, notOnHost)
}

// survey is the host's NICs between two readings of the records. A record is written
// before a NIC leaves and removed after it is whole again, so a NIC that is caught in
// between is in one of the readings.
type survey struct {
	before, after []Loan
	devices       []nic.Device
	cordons       []Cordon
}

// survey returns last, which no kernel event has outdated, if the records are still the
// same. That spares the drivers a round of questions at each look.
func (l *Lender) survey(ctx context.Context, last survey) (survey, error) {
	cordons, cordonErr := l.Cordons(ctx)
	before, beforeErr := l.Loans(ctx)
	if last.devices != nil && reflect.DeepEqual(before, last.before) && reflect.DeepEqual(before, last.after) {
		last.cordons = cordons
		return last, cmp.Or(cordonErr, beforeErr)
	}
	devices, err := nic.List(ctx, l.host)
	if err != nil {
		return survey{}, err
	}
	after, err := l.Loans(ctx)
	return survey{before: before, after: after, devices: devices, cordons: cordons}, cmp.Or(cordonErr, beforeErr, err)
}

// nics joins the devices, the loans and the cordons.
func (s survey) nics() []NIC {
	nics, indexOf := make([]NIC, len(s.devices)), map[string]int{}
	for i, d := range s.devices {
		nics[i].Device, indexOf[d.ID] = d, i
	}
	for _, loan := range s.loans() {
		id := cmp.Or(loan.Device.ID, loan.ID) // a damaged record has only the second
		i, isListed := indexOf[id]
		if !isListed {
			i, indexOf[id] = len(nics), len(nics)
			nics = append(nics, NIC{Device: nic.Device{ID: id}})
		}
		if loan.hidesNIC() || !isListed && loan.Device.ID != "" {
			nics[i].Device = loan.Device
		}
		if !isListed && !loan.takesLink() {
			nics[i].Fault.Cause = causeGone
		}
		nics[i].Loans = append(nics[i].Loans, loan)
	}
	for _, c := range s.cordons {
		if _, isListed := indexOf[c.ID]; !isListed {
			nics = append(nics, NIC{Device: nic.Device{ID: c.ID}, Fault: Fault{Cause: causeGone}})
		}
	}
	for i := range nics {
		nics[i].Cordon = cordonOf(nics[i].Device, s.cordons)
	}
	slices.SortStableFunc(nics, func(a, b NIC) int { return cmp.Compare(a.Device.ID, b.Device.ID) })
	return nics
}

// loans returns the second reading. A NIC that has come home since the first may have been
// listed before it was whole, so it is shown as still on its way.
func (s survey) loans() []Loan {
	loans := slices.Clone(s.after)
	for _, was := range s.before {
		i := slices.IndexFunc(loans, func(l Loan) bool { return l.ID == was.ID })
		if !was.hidesNIC() || i >= 0 && loans[i].Phase != PhaseReserved {
			continue
		}
		was.Phase, was.Unfinished = PhaseReturning, nil
		if i >= 0 {
			loans[i] = was
		} else {
			loans = append(loans, was)
		}
	}
	return loans
}

// takesLink reports whether a loan has its NIC's own link away from the host, or on its way.
func (l Loan) takesLink() bool {
	return l.Phase != PhaseReserved && l.Phase != PhaseDamaged && l.Child == nil && !l.Device.Linkless()
}

// hidesNIC reports whether the host may no longer see all that describes a loan's NIC.
func (l Loan) hidesNIC() bool { return l.takesLink() || l.RDMA != nil && l.RDMA.Exclusive }
