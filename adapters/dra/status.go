package dra

import (
	"context"
	"fmt"
	"maps"
	"reflect"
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

// report saves a record with a new condition, and has its claim's status written.
func (d *Driver) report(r *record, c condition) error {
	r.setCondition(c)
	defer d.statuses.Add(r.UID)
	return d.store.put(r)
}

// writeStatuses copies records to their claims' status until ctx ends. Reconciling
// queues every claim, as another instance may have ended with a write still to make.
func (d *Driver) writeStatuses(ctx context.Context) {
	context.AfterFunc(ctx, d.statuses.ShutDown)
	written := map[string]*record{}
	for {
		uid, stopped := d.statuses.Get()
		if stopped {
			return
		}
		r, _ := d.store.get(uid) // Reconciling reports a failure, and queues the claim again.
		if r == nil || !r.Prepared || r.Condition.Reason == "" || reflect.DeepEqual(r, written[uid]) {
			d.statuses.Forget(uid)
		} else if err := d.writeStatus(ctx, r); err == nil {
			d.statuses.Forget(uid)
			maps.DeleteFunc(written, func(uid string, _ *record) bool { return d.store.lacks(uid) })
			written[uid] = r
		} else if delete(written, uid); ctx.Err() == nil {
			d.log.Warn("cannot write a claim's status; will try again", "uid", uid, "error", err)
			d.statuses.AddRateLimited(uid)
		}
		d.statuses.Done(uid)
	}
}

// writeStatus describes all of a claim's NICs in one write, which leaves other
// drivers' entries alone.
func (d *Driver) writeStatus(ctx context.Context, r *record) error {
	status := applyresource.ResourceClaimStatus()
	for _, n := range r.NICs {
		status.WithDevices(deviceStatus(r.Condition, n).WithDriver(d.opts.DriverName).WithPool(d.opts.NodeName))
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	_, err := d.opts.Client.ResourceV1().ResourceClaims(r.Namespace).ApplyStatus(ctx,
		applyresource.ResourceClaim(r.Name, r.Namespace).WithUID(types.UID(r.UID)).WithStatus(status),
		metav1.ApplyOptions{FieldManager: d.opts.DriverName, Force: true})
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsConflict(err) {
		// That is no failure if the claim has been deleted or deallocated meanwhile.
		if claim, failure := d.fetch(ctx, r); failure == nil && (claim == nil || !d.stillHolds(r, claim)) {
			return nil
		}
	}
	// Another instance may have changed the record, and had its write overtaken by this one.
	if now, _ := d.store.get(r.UID); now != nil && !now.Condition.Since.Equal(r.Condition.Since) {
		d.statuses.Add(r.UID)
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
