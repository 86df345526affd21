package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/netnsmove"
)

// gone reports whether the runtime is known to have deleted the sandbox's namespace.
// If that cannot be told, the sandbox keeps its NICs until it can.
func (s sandbox) gone() bool {
	ns, err := namespace.Reopen(s.Netns, namespace.ID{})
	if err == nil {
		ns.Close()
	}
	return errors.Is(err, namespace.ErrGone)
}

// claimsOf returns the prepared claims that a pod holds.
func (d *Driver) claimsOf(podUID string) ([]*record, error) {
	return d.store.where(func(r *record) bool { return r.Prepared && r.Pod.UID == podUID })
}

// attached reports whether all of a claim's NICs are in a sandbox.
func (d *Driver) attached(r *record, sandboxID string) bool {
	return r.Sandbox.ID == sandboxID && d.gates.IsOpen(r.UID)
}

// attach lends the NICs of all of a pod's claims to a sandbox, or none, and
// opens their gates. It can be repeated, and finishes what a crash cut short.
func (d *Driver) attach(ctx context.Context, pod kube.Pod, box sandbox) error {
	claims, err := d.claimsOf(pod.UID)
	if err != nil || len(claims) == 0 {
		return err
	}
	var uids []string
	for _, r := range claims {
		uids = append(uids, r.UID)
	}
	unlock, err := d.store.lock(ctx, uids...)
	if err != nil {
		return err
	}
	defer unlock()
	defer func() {
		for _, uid := range uids {
			d.pins.follow(uid) // also if another instance did the work
		}
	}()
	// Read again, now that the claims are locked.
	if claims, err = d.claimsOf(pod.UID); err != nil {
		return err
	}
	claims = slices.DeleteFunc(claims, func(r *record) bool { return !slices.Contains(uids, r.UID) })
	slices.SortStableFunc(claims, func(a, b *record) int { return cmp.Compare(a.Alias, b.Alias) })
	pending := slices.DeleteFunc(slices.Clone(claims), func(r *record) bool { return d.attached(r, box.ID) })
	if len(pending) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}

	// Running containers keep what they have if a NIC that they lost cannot be lent again.
	inUse := slices.DeleteFunc(slices.Clone(pending), func(r *record) bool { return !r.Filled || r.Sandbox != box })
	start := time.Now()
	err = d.fill(ctx, box, claims, pending)
	d.metrics.Observe("attach", start, err)
	if err == nil {
		d.log.Info("attached", "pod", pod.String(), "sandbox", box.ID, "took", time.Since(start))
		return nil
	}
	err = advise(err)
	state := condition{Reason: reasonFailed, Message: err.Error()}
	if ctx.Err() != nil {
		state = returned()
	} else {
		d.log.Warn("cannot attach", "pod", pod.String(), "sandbox", box.ID, "error", err)
		d.events.Warn(pod, "NICAttachFailed", err.Error())
	}
	for _, r := range pending {
		switch kept := slices.Contains(inUse, r); {
		case kept && ctx.Err() == nil:
			err = errors.Join(err, d.report(r, state))
		case !kept && (r.Sandbox.ID == "" || r.Sandbox == box):
			err = errors.Join(err, d.detach(context.WithoutCancel(ctx), r, state))
		}
	}
	return err
}

// fill does attach's work for the pending ones of a pod's claims.
func (d *Driver) fill(ctx context.Context, box sandbox, claims, pending []*record) error {
	present, err := interfacesIn(box.Netns)
	if err != nil {
		return err
	}
	for _, r := range pending {
		// Kubelet stops a pod's sandbox before it makes the next; that stop was missed.
		if r.Sandbox.ID != "" && r.Sandbox != box {
			if err := d.detach(ctx, r, returned()); err != nil {
				return err
			}
		}
	}
	nameInterfaces(claims, present)
	for _, r := range pending {
		r.Sandbox = box
		if err := d.store.put(r); err != nil {
			return err
		}
		d.pins.follow(r.UID)
	}
	loans, err := d.lend(ctx, box, pending)
	if err != nil {
		return err
	}
	for i, r := range pending {
		if err := d.address(ctx, r, loans[i]); err != nil {
			return err
		}
	}
	for i, r := range pending {
		if err := d.openGate(r, loans[i], fileName(r, claims)); err != nil {
			return err
		}
	}
	for i, r := range pending {
		d.announce(r, loans[i])
	}
	return nil
}

// lend lends the claims' NICs, and returns the loans of each claim.
func (d *Driver) lend(ctx context.Context, box sandbox, claims []*record) (loans [][]netnsmove.Loan, _ error) {
	var requests []netnsmove.Request
	var about []string
	for _, r := range claims {
		for _, n := range r.NICs {
			request := d.request(r, n)
			request.Reservation, request.Owner.ID = request.Owner, box.ID
			request.Netns, request.Config.Name = box.Netns, n.Interface.Name
			requests = append(requests, request)
			about = append(about, fmt.Sprintf("claim %s, request %s: lend %s as %s", r, n.Request, n.Name, n.Interface.Name))
		}
	}
	// A running pod gets back each NIC that it can have.
	size := len(requests)
	if slices.ContainsFunc(claims, func(r *record) bool { return r.Filled }) {
		size = 1
	}
	var all []netnsmove.Loan
	var errs []error
	for from := 0; from < len(requests); from += size {
		made, err := d.lender.Load().LendAll(ctx, requests[from:from+size])
		if failed := (*netnsmove.RequestError)(nil); errors.As(err, &failed) {
			err = fmt.Errorf("%s: %w", about[from+failed.Index], err)
		}
		all, errs = append(all, made...), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	for _, r := range claims {
		loans, all = append(loans, all[:len(r.NICs)]), all[len(r.NICs):]
	}
	return loans, nil
}

// address asks IPAM for each of a claim's loans that has yet to get its addresses, and updates that loan.
func (d *Driver) address(ctx context.Context, r *record, loans []netnsmove.Loan) (err error) {
	for i, n := range r.NICs {
		if n.Network == nil || loans[i].Addressed {
			continue
		}
		l := lease{Claim: r.UID, Owner: loans[i].Owner, Pod: r.Pod, Netns: r.Sandbox.Netns, IfName: n.Interface.Name, Network: *n.Network}
		if loans[i], err = d.leases.assign(ctx, d.lender.Load(), l, n.Config); err != nil {
			return fmt.Errorf("claim %s, request %s: addresses for %s: %w", r, n.Request, n.Interface.Name, err)
		}
	}
	return nil
}

// announce tells the pod's author what the pod got, and what it did not.
func (d *Driver) announce(r *record, loans []netnsmove.Loan) {
	var lent, warnings []string
	for i, loan := range loans {
		lent = append(lent, r.NICs[i].Name+" as "+loan.Interface.Name)
		for _, warning := range loan.Warnings {
			warnings = append(warnings, loan.Interface.Name+": "+warning)
		}
	}
	d.events.Note(r.Pod, "NICsAttached", fmt.Sprintf("Claim %s: %s", r.Name, strings.Join(lent, ", ")))
	if len(warnings) > 0 {
		d.events.Warn(r.Pod, "NICWarning", strings.Join(warnings, "; "))
	}
	d.statuses.Add(r.UID)
}
