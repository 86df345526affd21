package dra

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	applyresource "k8s.io/client-go/applyconfigurations/resource/v1"
)

// The reasons of a device's Ready condition.
const (
	reasonAttached = "Attached"
	reasonFailed   = "AttachFailed"
	reasonReturned = "Returned"
)

func returned() condition { return condition{Reason: reasonReturned} }

// setCondition keeps the time unless Ready changes. A failure stays on show
// through the teardown of the sandbox that it failed.
func (r *record) setCondition(c condition) {
	if c.Reason == reasonReturned && r.Condition.Reason == reasonFailed {
		return
	}
	const most = 1024
	if len(c.Message) > most {
		c.Message = strings.ToValidUTF8(c.Message[:most], "")
	}
	if c.Since = r.Condition.Since; c.Since.IsZero() || (c.Reason == reasonAttached) != (r.Condition.Reason == reasonAttached) {
		c.Since = time.Now()
	}
	r.Condition = c
}

// writeStatuses copies records to their claims' status until ctx ends.
func (d *Driver) writeStatuses(ctx context.Context) {
	context.AfterFunc(ctx, d.statuses.ShutDown)
	// The last instance may have died with a write still to make.
	for _, r := range d.store.where(func(r *record) bool { return r.Condition.Reason != "" }) {
		d.statuses.Add(r.UID)
	}
	for {
		uid, stopped := d.statuses.Get()
		if stopped {
			return
		}
		if err := d.writeStatus(ctx, uid); err != nil && ctx.Err() == nil {
			d.log.Warn("cannot write a claim's status; will try again", "uid", uid, "error", err)
			d.statuses.AddRateLimited(uid)
		} else {
			d.statuses.Forget(uid)
		}
		d.statuses.Done(uid)
	}
}

// writeStatus describes all of a claim's NICs in one write, which leaves other
// drivers' entries alone.
func (d *Driver) writeStatus(ctx context.Context, uid string) error {
	r, _ := d.store.get(uid) // reconciling reports damage
	if r == nil || !r.Prepared || r.Condition.Reason == "" {
		return nil
	}
	status := applyresource.ResourceClaimStatus()
	for _, n := range r.NICs {
		status.WithDevices(deviceStatus(r.Condition, n).WithDriver(d.opts.DriverName).WithPool(d.opts.NodeName))
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	_, err := d.opts.Client.ResourceV1().ResourceClaims(r.Namespace).ApplyStatus(ctx,
		applyresource.ResourceClaim(r.Name, r.Namespace).WithUID(types.UID(uid)).WithStatus(status),
		metav1.ApplyOptions{FieldManager: d.opts.DriverName, Force: true})
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsConflict(err) {
		// That is no failure if the claim has been deleted or deallocated meanwhile.
		if claim, failure := d.fetch(ctx, r); failure == nil && (claim == nil || !d.stillHolds(r, claim)) {
			return nil
		}
	}
	// Another instance may have changed the record, and had its write overtaken by this one.
	if now, _ := d.store.get(uid); now != nil && !now.Condition.Since.Equal(r.Condition.Since) {
		d.statuses.Add(uid)
	}
	return err
}

func deviceStatus(c condition, n claimedNIC) *applyresource.AllocatedDeviceStatusApplyConfiguration {
	device := applyresource.AllocatedDeviceStatus().WithDevice(n.Name)
	ready := applymeta.Condition().WithType("Ready").WithStatus(metav1.ConditionFalse).
		WithReason(c.Reason).WithMessage(c.Message).WithLastTransitionTime(metav1.NewTime(c.Since))
	if c.Reason != reasonAttached {
		return device.WithConditions(ready)
	}
	var ips []string
	for _, address := range n.Interface.Addresses {
		if !slices.Contains(ips, address.String()) {
			ips = append(ips, address.String())
		}
	}
	if most := resourceapi.NetworkDeviceDataMaxIPs; len(ips) > most {
		ready.WithMessage(fmt.Sprintf("Only %d of the %d addresses are listed.", most, len(ips)))
		ips = ips[:most]
	}
	return device.WithConditions(ready.WithStatus(metav1.ConditionTrue)).WithNetworkData(
		applyresource.NetworkDeviceData().WithInterfaceName(n.Interface.Name).WithHardwareAddress(n.Interface.MAC).WithIPs(ips...))
}
