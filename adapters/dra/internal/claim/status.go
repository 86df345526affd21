package claim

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
	"k8s.io/client-go/util/workqueue"

	"github.com/niclend/niclend/adapters/internal/inventory"
	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/netnsmove"
)

// The reasons of a device's Ready condition.
const (
	reasonAttached = "Attached"
	reasonFailed   = "AttachFailed"
	reasonReturned = "Returned"
)

type condition struct {
	Reason  string    `json:"reason"`
	Message string    `json:"message,omitempty"`
	Since   time.Time `json:"since"`
}

// afterReturn returns the condition once the NICs are home. A failure stays on show
// through the teardown of the sandbox that it failed.
func (c condition) afterReturn() condition {
	if c.Reason == reasonAttached {
		return condition{Reason: reasonReturned}
	}
	return c
}

// setCondition keeps the time unless Ready changes.
func (r *Record) setCondition(c condition) {
	const most = 1024
	if len(c.Message) > most {
		c.Message = strings.ToValidUTF8(c.Message[:most], "")
	}
	if c.Since = r.Condition.Since; c.Since.IsZero() || (c.Reason == reasonAttached) != (r.Condition.Reason == reasonAttached) {
		c.Since = time.Now()
	}
	r.Condition = c
}

// StatusWriter copies records to their claims' status.
type StatusWriter struct {
	node   *Node
	queue  workqueue.TypedRateLimitingInterface[string]
	faults wait.Latest[map[string]netnsmove.Fault] // by device ID
}

// NewStatusWriter returns a StatusWriter, which has to be run.
func NewStatusWriter(node *Node) *StatusWriter {
	pauses := workqueue.NewTypedItemExponentialFailureRateLimiter[string](250*time.Millisecond, 15*time.Second)
	return &StatusWriter{node: node, queue: workqueue.NewTypedRateLimitingQueue(pauses)}
}

// Add has a claim's status written, if that is out of date. Reconciling adds every
// claim, as another instance may have ended with a write still to make.
func (w *StatusWriter) Add(uid string) { w.queue.Add(uid) }

// SetFaults has the claims show the health of their NICs.
func (w *StatusWriter) SetFaults(entries []inventory.Entry) {
	faults := map[string]netnsmove.Fault{}
	for _, e := range entries {
		if e.Fault.Cause != "" {
			faults[e.Device.ID] = e.Fault
		}
	}
	if !maps.Equal(faults, w.faults.Value()) {
		w.faults.Set(faults)
		w.node.Wake()
	}
}

// status is all that a claim's status is made from.
type status struct {
	record *Record
	faults []netnsmove.Fault // of each NIC
}

func (w *StatusWriter) statusOf(uid string) status {
	r, _ := w.node.Store.get(uid) // Reconciling reports a failure, and adds the claim again.
	if r == nil || !r.State.IsPrepared() || r.Condition.Reason == "" {
		return status{}
	}
	s := status{record: r}
	for _, n := range r.NICs {
		s.faults = append(s.faults, w.faults.Value()[n.Device.ID])
	}
	return s
}

// Run writes until ctx ends.
func (w *StatusWriter) Run(ctx context.Context) {
	context.AfterFunc(ctx, w.queue.ShutDown)
	written := map[string]status{}
	for {
		uid, stopped := w.queue.Get()
		if stopped {
			return
		}
		if s := w.statusOf(uid); s.record == nil || reflect.DeepEqual(s, written[uid]) {
			w.queue.Forget(uid)
		} else if err := w.write(ctx, s); err == nil {
			w.queue.Forget(uid)
			maps.DeleteFunc(written, func(uid string, _ status) bool { return w.node.Store.lacks(uid) })
			written[uid] = s
		} else if delete(written, uid); ctx.Err() == nil {
			w.node.Log.Warn("cannot write a claim's status; will try again", "uid", uid, "error", err)
			w.queue.AddRateLimited(uid)
		}
		w.queue.Done(uid)
	}
}

// write describes all of a claim's NICs in one write, which leaves other
// drivers' entries alone.
func (w *StatusWriter) write(ctx context.Context, s status) error {
	r, status := s.record, applyresource.ResourceClaimStatus()
	for i, n := range r.NICs {
		device := deviceStatus(r.Condition, n).WithDriver(w.node.Driver).WithPool(w.node.Name)
		if fault := s.faults[i]; fault.Cause != "" {
			device.WithConditions(applymeta.Condition().WithType("Healthy").WithStatus(metav1.ConditionFalse).
				WithReason("NICUnhealthy").WithMessage(fault.Cause).WithLastTransitionTime(metav1.NewTime(fault.Since)))
		}
		status.WithDevices(device)
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	_, err := w.node.Client.ResourceV1().ResourceClaims(r.Namespace).ApplyStatus(ctx,
		applyresource.ResourceClaim(r.Name, r.Namespace).WithUID(types.UID(r.UID)).WithStatus(status),
		metav1.ApplyOptions{FieldManager: w.node.Driver, Force: true})
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsConflict(err) {
		// That is no failure if the claim has been deleted or deallocated meanwhile.
		if claim, failure := fetch(ctx, w.node, r); failure == nil && !r.describes(w.node.Driver, claim) {
			return nil
		}
	}
	// Another instance may have changed the record, and had its write overtaken by this one.
	if now, _ := w.node.Store.get(r.UID); now != nil && !now.Condition.Since.Equal(r.Condition.Since) {
		w.queue.Add(r.UID)
	}
	return err
}

func deviceStatus(c condition, n NIC) *applyresource.AllocatedDeviceStatusApplyConfiguration {
	device := applyresource.AllocatedDeviceStatus().WithDevice(n.Name)
	ready := applymeta.Condition().WithType("Ready").WithStatus(metav1.ConditionFalse).
		WithReason(c.Reason).WithMessage(c.Message).WithLastTransitionTime(metav1.NewTime(c.Since))
	if c.Reason != reasonAttached {
		return device.WithConditions(ready)
	}
	ips := n.ips()
	if most := resourceapi.NetworkDeviceDataMaxIPs; len(ips) > most {
		ready.WithMessage(fmt.Sprintf("Only %d of the %d addresses are listed.", most, len(ips)))
		ips = ips[:most]
	}
	return device.WithConditions(ready.WithStatus(metav1.ConditionTrue)).WithNetworkData(
		applyresource.NetworkDeviceData().WithInterfaceName(n.Interface.Name).WithHardwareAddress(n.Interface.MAC).WithIPs(ips...))
}

// ips returns the distinct addresses of a NIC in its pod.
func (n NIC) ips() (ips []string) {
	for _, address := range n.Interface.Addresses {
		if !slices.Contains(ips, address.String()) {
			ips = append(ips, address.String())
		}
	}
	return ips
}
