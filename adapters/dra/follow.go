package dra

import (
	"context"
	"errors"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/niclend/niclend/adapters/internal/reconcile"
)

// followClaim releases a claim that was deleted, deallocated or moved to another node
// with no Unprepare, and hands a shared one to its next pod, for which kubelet calls no Prepare.
func (d *Driver) followClaim(ctx context.Context, r *record) error {
	if r.Sandbox.ID != "" {
		return nil
	}
	claim, err := d.fetch(ctx, r)
	if err != nil || d.isHere(claim) && !d.passesOn(r, claim) {
		return err
	}
	if offers, _ := d.catalog.read(); d.isHere(claim) && len(offers) == 0 {
		return nil // the NICs are not listed yet
	}
	return d.store.update(ctx, r.UID, func(r *record) error {
		if r.Sandbox.ID != "" {
			return nil
		}
		// Read again: a Prepare may have come between the first reading and the lock.
		claim, err := d.fetch(ctx, r)
		switch {
		case err != nil:
			return err
		case !d.isHere(claim):
			return d.release(ctx, r.UID, r)
		case !d.passesOn(r, claim):
			return nil
		}
		if _, err = d.bringUpToDate(ctx, r, claim); err != nil {
			next, unknown := d.holder(consumers(claim))
			if unknown != nil {
				return errors.Join(err, unknown)
			}
			return d.refuse(next, err)
		}
		reconcile.Nudge(d.nudge) // the next pod's sandbox may be waiting
		return nil
	})
}

// isHere reports whether a claim exists and has NICs of this node.
func (d *Driver) isHere(claim *resourceapi.ResourceClaim) bool {
	return claim != nil && slices.ContainsFunc(d.results(claim), func(result resourceapi.DeviceRequestAllocationResult) bool {
		return result.Pool == d.opts.NodeName
	})
}

// passesOn reports whether a claim has yet to be prepared for its next pod.
func (d *Driver) passesOn(r *record, claim *resourceapi.ResourceClaim) bool {
	return len(consumers(claim)) > 0 && (r.Handover || !d.stillHolds(r, claim))
}

// fetch returns nil if the claim no longer exists.
func (d *Driver) fetch(ctx context.Context, r *record) (*resourceapi.ResourceClaim, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	claim, err := d.opts.Client.ResourceV1().ResourceClaims(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && string(claim.UID) != r.UID:
		return nil, nil
	case err != nil:
		return nil, err
	}
	return claim, nil
}
