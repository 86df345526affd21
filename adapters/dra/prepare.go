package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/niclend/niclend/adapters/internal/ipam"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// prepare reserves a claim's NICs, all or none, and names their CDI devices.
func (d *Driver) prepare(ctx context.Context, claim *resourceapi.ResourceClaim) ([]kubeletplugin.Device, error) {
	uid := string(claim.UID)
	if len(d.results(claim)) == 0 {
		return nil, nil
	}
	if !validUID(uid) {
		return nil, fmt.Errorf("claim UID %q: want letters, digits and hyphens", uid)
	}
	unlock, err := d.store.lock(ctx, uid)
	if err != nil {
		return nil, err
	}
	defer unlock()
	r, err := d.store.get(uid)
	if err == nil {
		r, err = d.bringUpToDate(ctx, r, claim)
	}
	if err != nil {
		return nil, fmt.Errorf("claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	devices := make([]kubeletplugin.Device, len(r.NICs))
	for i, n := range r.NICs {
		devices[i] = kubeletplugin.Device{
			Requests: []string{n.Request}, PoolName: d.opts.NodeName, DeviceName: n.Name,
			CDIDeviceIDs: []string{d.gates.ID(r.cdiName(i))},
		}
	}
	return devices, nil
}

// bringUpToDate prepares a claim whose record so far is old, or nil. The caller
// holds the claim's lock.
func (d *Driver) bringUpToDate(ctx context.Context, old *record, claim *resourceapi.ResourceClaim) (*record, error) {
	if old != nil && old.Sandbox.ID != "" && !old.Sandbox.gone() {
		return old, nil
	}
	if old != nil && old.Prepared && d.stillHolds(old, claim) {
		// A state directory on a disk keeps this record over a reboot, which ends reservations.
		if old.Sandbox.ID != "" {
			if err := d.detach(ctx, old, returned()); err != nil {
				return nil, err
			}
		}
		return old, d.reserve(ctx, old)
	}
	r, err := d.plan(claim)
	if err != nil {
		return nil, err
	}
	undo := d.release
	if old != nil {
		// A record stays throughout, so that reconciling finishes what fails or is killed.
		r.Handover, undo = true, d.vacate
		if err := d.vacate(ctx, old.UID, old); err != nil {
			return nil, err
		}
	}
	if err := d.store.put(r); err != nil {
		return nil, err
	}
	if err = d.reserve(ctx, r); err == nil {
		r.Prepared, r.Handover = true, false
		err = d.store.put(r)
	}
	if err != nil {
		r.Handover = old != nil
		return nil, errors.Join(err, undo(context.WithoutCancel(ctx), r.UID, r))
	}
	return r, nil
}

// stillHolds reports whether a record's pod and NICs are those of its claim.
func (d *Driver) stillHolds(r *record, claim *resourceapi.ResourceClaim) bool {
	results := d.results(claim)
	for _, result := range results {
		if !slices.ContainsFunc(r.NICs, func(n claimedNIC) bool { return n.Name == result.Device && n.Request == result.Request }) {
			return false
		}
	}
	return len(results) == len(r.NICs) && slices.Contains(consumers(claim), r.Pod)
}

// reserve sets the claim's NICs aside and runs the Prepare hook. It can be repeated.
func (d *Driver) reserve(ctx context.Context, r *record) error {
	for i, n := range r.NICs {
		loan, err := d.lender.Load().Reserve(ctx, d.request(r, n))
		if err != nil {
			return advise(fmt.Errorf("reserve %s: %w", n.Name, err))
		}
		if loan.Phase == netnsmove.PhaseLent { // the claim's record had been lost
			r.Pod.Name, r.Pod.UID = loan.Labels.PodName, loan.Labels.PodUID
			r.Sandbox, r.Filled, r.NICs[i].Interface.Name = sandbox{ID: loan.Owner.ID, Netns: loan.Netns}, true, loan.Interface.Name
		}
	}
	if d.opts.Prepare == nil {
		return nil
	}
	for _, n := range r.NICs {
		if err := d.opts.Prepare(ctx, r.allocation(n)); err != nil {
			return fmt.Errorf("prepare %s: %w", n.Name, err)
		}
	}
	return nil
}

// request asks for a NIC in the name of its claim.
func (d *Driver) request(r *record, n claimedNIC) netnsmove.Request {
	if n.Network != nil {
		n.Config = ipam.Bare(n.Config)
	}
	return netnsmove.Request{
		Device: nic.Selector{ID: n.Device.ID},
		Owner:  netnsmove.Owner{ID: r.UID, Slot: n.Name},
		Config: n.Config, Child: n.Child, AllowProtected: n.AllowProtected,
		Labels: netnsmove.Labels{
			Manager: d.opts.DriverName, Network: r.String(),
			PodNamespace: r.Pod.Namespace, PodName: r.Pod.Name, PodUID: r.Pod.UID,
		},
	}
}

// unprepare ends all that a claim holds. A damaged record does not stop it.
func (d *Driver) unprepare(ctx context.Context, uid string) error {
	if !validUID(uid) {
		return nil // prepare has refused it
	}
	unlock, err := d.store.lock(ctx, uid)
	if err != nil {
		return err
	}
	defer unlock()
	r, err := d.store.get(uid)
	if err != nil && !errors.Is(err, ipstate.ErrDamaged) {
		return err
	}
	return d.release(ctx, uid, r)
}

// release is unprepare under the lock. The record may be nil.
func (d *Driver) release(ctx context.Context, uid string, r *record) error {
	if r != nil {
		r.Handover = false
	}
	if err := d.vacate(ctx, uid, r); err != nil {
		return err
	}
	defer d.pins.follow(uid)
	return d.store.remove(uid)
}

// vacate is release, but keeps the record.
func (d *Driver) vacate(ctx context.Context, uid string, r *record) error {
	if err := d.gates.Close(uid); err != nil {
		return err
	}
	if r != nil {
		r.Prepared = false // whatever fails below, the claim is no longer fit for a pod
		if err := d.detach(ctx, r, returned()); err != nil {
			return errors.Join(err, d.store.put(r))
		}
		for _, n := range r.NICs {
			if d.opts.Unprepare == nil {
				break
			}
			if err := d.opts.Unprepare(ctx, r.allocation(n)); err != nil {
				return fmt.Errorf("unprepare %s: %w", n.Name, err)
			}
		}
	}
	loans, err := d.lender.Load().Loans(ctx)
	if err != nil {
		return err
	}
	var owners []netnsmove.Owner
	for _, loan := range loans {
		if owner := reserver(loan); owner.ID == uid {
			owners = append(owners, owner)
		}
	}
	return d.giveBack(ctx, owners)
}

// reserver returns the owner of a reservation, also while the NIC is out under it.
func reserver(loan netnsmove.Loan) netnsmove.Owner {
	if loan.Phase == netnsmove.PhaseReserved {
		return loan.Owner
	}
	return loan.Reservation
}

// advise adds what to do to an error that a pod's author will read.
func advise(err error) error {
	for _, known := range []struct {
		err    error
		advice string
	}{
		{netnsmove.ErrNameTaken, "give the NIC another name in the claim's config"},
		{netnsmove.ErrInvalid, "correct the config of the claim or its class, and create the claim anew"},
		{netnsmove.ErrBusy, "it is tried again; if this lasts, see \"niclend status\" on the node for pools that overlap"},
		{netnsmove.ErrProtected, "take the NIC out of the pool, or set the pool's allowProtected"},
		{netnsmove.ErrNoCarrier, "check the cable and the switch port, or raise waitForCarrier"},
		{netnsmove.ErrUnavailable, "check the NIC's driver on the node"},
		{ipam.ErrNotInstalled, "install it on the node, or give the driver the node's --cni-bin-dir"},
		{nic.ErrNotFound, "see \"niclend status\" on the node, or delete the pod to have it get another NIC"},
	} {
		if errors.Is(err, known.err) {
			return fmt.Errorf("%w; %s", err, known.advice)
		}
	}
	return err
}
