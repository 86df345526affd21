package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/nriconn"
	"github.com/niclend/niclend/adapters/internal/reconcile"
	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// lookupTimeout bounds asking the API server within an NRI request.
const lookupTimeout = 500 * time.Millisecond

func podOf(p *api.PodSandbox) kube.Pod {
	return kube.Pod{Namespace: p.GetNamespace(), Name: p.GetName(), UID: p.GetUid()}
}

// synchronize notes the running sandboxes. Reconciling catches up with them.
func (d *Driver) synchronize(_ context.Context, pods []*api.PodSandbox, _ []*api.Container) error {
	running := map[string]bool{}
	for _, p := range pods {
		if netns := nriconn.Netns(p); netns != "" {
			running[p.GetId()] = true
			d.sandboxes.add(podOf(p), sandbox{ID: p.GetId(), Netns: netns})
		}
	}
	d.sandboxes.removeIf(func(live *liveSandbox) bool { return !running[live.ID] })
	reconcile.Nudge(d.nudge)
	return nil
}

// runPodSandbox fails the sandbox if its attach fails in time. An attach that
// takes longer goes on behind the gate.
func (d *Driver) runPodSandbox(ctx context.Context, p *api.PodSandbox) error {
	pod, netns := podOf(p), nriconn.Netns(p)
	if err := d.checkShared(ctx, pod); err != nil {
		return d.refuse(pod, err)
	}
	claims, err := d.claimsOf(pod.UID)
	if err != nil {
		return d.refuse(pod, err)
	}
	if netns == "" {
		if len(claims) == 0 {
			return nil
		}
		return d.refuse(pod, errHostNetwork(claims[0]))
	}
	// Even with no claim yet: one that another pod holds may pass to this one.
	live := d.sandboxes.add(pod, sandbox{ID: p.GetId(), Netns: netns})
	if len(claims) == 0 {
		return nil
	}
	select {
	case err := <-d.startAttach(live):
		if err != nil {
			d.sandboxes.removeIf(func(other *liveSandbox) bool { return other == live })
		}
		return err
	case <-ctx.Done():
		d.log.Info("the attach goes on in the background", "pod", pod.String())
		return nil
	}
}

func (d *Driver) refuse(pod kube.Pod, err error) error {
	d.events.Warn(pod, "NICClaimRefused", err.Error())
	return err
}

// startAttach attaches in the background until that works or the sandbox stops.
// The channel gets the first result, or nil if the work was under way.
func (d *Driver) startAttach(live *liveSandbox) <-chan error {
	first := make(chan error, 1)
	if !live.attaching.TryLock() {
		first <- nil
		return first
	}
	d.sandboxes.work.Go(func() {
		defer live.attaching.Unlock()
		err := d.attach(live.ctx, live.pod, live.sandbox)
		first <- err
		if err == nil || !wait.For(live.ctx, time.Second) {
			return
		}
		wait.Until(live.ctx, time.Second, lastPause, func() bool {
			return live.gone() || d.attach(live.ctx, live.pod, live.sandbox) == nil
		})
	})
	return first
}

// checkShared refuses a pod that names a claim which another pod holds. Kubelet
// does not call Prepare for such a pod, and NRI does not tell of claims, so
// only the API server knows. If it does not answer, createContainer refuses.
func (d *Driver) checkShared(ctx context.Context, pod kube.Pod) error {
	others, err := d.store.where(func(r *record) bool {
		return r.Shareable && r.Prepared && r.Namespace == pod.Namespace && r.Pod.UID != pod.UID
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, r := range others {
		claim, err := d.fetch(ctx, r)
		if err != nil {
			d.log.Warn("cannot tell whether a pod shares a claim", "pod", pod.String(), "claim", r.Name, "error", err)
			return nil
		}
		if claim != nil && slices.Contains(consumers(claim), pod) {
			reconcile.Nudge(d.nudge) // hands the claim over if its pod has ended
			return errShared(r)
		}
	}
	return nil
}

func errHostNetwork(r *record) error {
	return fmt.Errorf("claim %s: a pod with hostNetwork cannot be lent a NIC; remove hostNetwork or the claim", r)
}

func errShared(r *record) error {
	return fmt.Errorf("claim %s is in use by pod %s, and a NIC can be in only one pod; wait for that pod to end, or give each its own claim with a ResourceClaimTemplate", r, r.Pod.Name)
}

// stopPodSandbox returns a sandbox's NICs. It serves for its removal too.
func (d *Driver) stopPodSandbox(ctx context.Context, p *api.PodSandbox) error {
	id := p.GetId()
	d.sandboxes.removeIf(func(live *liveSandbox) bool { return live.ID == id })
	// Not only the claims that name this sandbox: an attach may be about to.
	claims, err := d.store.where(func(r *record) bool { return r.Pod.UID == p.GetUid() })
	if err != nil {
		d.log.Warn("cannot read all claims; reconciling will detach the rest", "sandbox", id, "error", err)
	}
	done := make(chan struct{})
	d.sandboxes.work.Go(func() {
		defer close(done)
		// A stop is sent once, so this one is seen through even if the driver is stopping.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		for _, r := range claims {
			if err := d.detachFrom(ctx, r.UID, id); err != nil {
				d.log.Warn("cannot detach; will try again", "pod", r.Pod.String(), "claim", r.Name, "error", err)
			}
		}
		if err := d.returnStrays(ctx, id); err != nil {
			d.log.Warn("cannot return a stopped sandbox's NICs", "sandbox", id, "error", err)
		}
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
	return nil
}

// createContainer refuses any container of a pod that lacks a NIC it claimed.
func (d *Driver) createContainer(ctx context.Context, p *api.PodSandbox, c *api.Container) error {
	pod := podOf(p)
	claims, err := d.store.where(func(r *record) bool {
		return r.Pod.UID == pod.UID ||
			slices.ContainsFunc(c.GetMounts(), func(m *api.Mount) bool { return m.GetDestination() == d.netnsMount(r.UID) })
	})
	if err != nil || len(claims) == 0 {
		return err
	}
	for _, r := range claims {
		if r.Pod.UID != pod.UID {
			return d.refuse(pod, errShared(r))
		}
		if !d.attached(r, p.GetId()) {
			if nriconn.Netns(p) == "" {
				return d.refuse(pod, errHostNetwork(r))
			}
			reconcile.Nudge(d.nudge)
			return fmt.Errorf("the NICs of claim %s are not in the pod yet", r)
		}
	}
	loans, err := d.lender.Load().Loans(ctx)
	if err != nil {
		return err
	}
	for _, r := range claims {
		for _, n := range r.NICs {
			switch err := d.verify(ctx, r, n, loans); {
			case errors.Is(err, netnsmove.ErrNoLoan), errors.Is(err, nic.ErrNotFound):
				return fmt.Errorf("claim %s: %s (%s) is not in the pod: %w", r, n.Interface.Name, n.Name, err)
			case err != nil:
				return fmt.Errorf("claim %s: cannot tell whether %s (%s) is in the pod: %w", r, n.Interface.Name, n.Name, err)
			}
		}
	}
	return nil
}

// verify checks that a NIC is there. What the pod has made of it is its own affair.
func (d *Driver) verify(ctx context.Context, r *record, n claimedNIC, loans []netnsmove.Loan) error {
	i := indexOfLoan(loans, r, n)
	if i < 0 {
		reconcile.Nudge(d.nudge)
		return netnsmove.ErrNoLoan
	}
	if n.Device.Userspace != nil {
		return nil
	}
	_, err := d.lender.Load().LinkStatus(ctx, loans[i])
	return advise(err)
}

func indexOfLoan(loans []netnsmove.Loan, r *record, n claimedNIC) int {
	owner := netnsmove.Owner{ID: r.Sandbox.ID, Slot: n.Name}
	return slices.IndexFunc(loans, func(l netnsmove.Loan) bool { return l.Owner == owner && l.Phase == netnsmove.PhaseLent })
}
