package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

const (
	name       = "example-driver"
	annotation = "example.com/nics"
)

// driver answers the runtime, which sends it one request at a time.
type driver struct {
	lender *netnsmove.Lender
	holder *netnsmove.Holder
	offer  string
	wake   chan struct{}
}

// Synchronize comes at each connect. Pods may have ended since the last.
func (d *driver) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	select {
	case d.wake <- struct{}{}:
	default:
	}
	return nil, nil
}

// RunPodSandbox lends all of a pod's NICs, or none. It can be repeated.
func (d *driver) RunPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	text, asks := pod.GetAnnotations()[annotation]
	if !asks {
		return nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 {
		return fmt.Errorf("annotation %s is %.40q: want a number of NICs", annotation, text)
	}
	// A runtime that gets no answer starts the pod all the same, so fail before it gives up.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
	}
	requests, err := d.choose(ctx, pod, count)
	if err != nil {
		return err
	}
	loans, err := d.lender.LendAll(ctx, requests)
	d.hold(ctx)
	for _, loan := range loans {
		for _, warning := range loan.Warnings {
			slog.Warn(warning, "pod", pod.GetName(), "nic", loan.ID)
		}
	}
	return err
}

// CreateContainer catches a pod that started while the driver was away.
func (d *driver) CreateContainer(ctx context.Context, pod *api.PodSandbox, _ *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	return nil, nil, d.RunPodSandbox(ctx, pod)
}

// StopPodSandbox gives the NICs back. It does not need the pod's namespace.
func (d *driver) StopPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	loans, listErr := d.lender.Loans(ctx)
	var owners []netnsmove.Owner
	for _, loan := range loans {
		if loan.Labels.Manager == name && loan.Owner.ID == pod.GetId() {
			owners = append(owners, loan.Owner)
		}
	}
	_, err := d.lender.ReturnAll(ctx, owners)
	d.hold(ctx)
	if errors.Is(err, netnsmove.ErrUnfinished) {
		// The rest is on record, and reconciling finishes it. The pod need not wait.
		slog.Warn("a return is unfinished", "pod", pod.GetName(), "error", err)
		err = nil
	}
	return errors.Join(listErr, err)
}

// hold keeps a pod's namespace alive until its NICs are out, since a virtual link would die with it.
func (d *driver) hold(ctx context.Context) {
	if err := d.holder.Update(ctx); err != nil {
		slog.Warn("cannot hold a pod's namespace", "error", err)
	}
}

// choose makes a request for each of a pod's interfaces: for the NIC that it has, or else for a free one.
func (d *driver) choose(ctx context.Context, pod *api.PodSandbox, count int) (requests []netnsmove.Request, _ error) {
	nics, err := d.lender.NICs(ctx)
	if err != nil {
		return nil, err
	}
	for len(requests) < count {
		// With the sandbox's ID as the owner, a late stop of an earlier sandbox takes nothing from this one.
		owner := netnsmove.Owner{ID: pod.GetId(), Slot: fmt.Sprint("net", len(requests)+1)}
		i := slices.IndexFunc(nics, func(n netnsmove.NIC) bool { return len(n.Loans) > 0 && n.Loans[0].Owner == owner })
		if i < 0 {
			i = slices.IndexFunc(nics, d.isOnOffer)
		}
		if i < 0 {
			return nil, fmt.Errorf("the pod asks for %d NICs and only %d are free", count, len(requests))
		}
		requests = append(requests, netnsmove.Request{
			Device: nic.Selector{ID: nics[i].Device.ID},
			Netns:  netnsOf(pod), // empty, and refused, for a pod on the host's network
			Owner:  owner,
			Config: netnsmove.Config{Name: owner.Slot},
			Labels: netnsmove.Labels{Manager: name, PodNamespace: pod.GetNamespace(), PodName: pod.GetName(), PodUID: pod.GetUid()},
		})
		nics = slices.Delete(nics, i, i+1)
	}
	return requests, nil
}

func (d *driver) isOnOffer(n netnsmove.NIC) bool {
	matches, _ := path.Match(d.offer, n.Device.Name) // run has checked the pattern
	return matches && n.IsFree()
}

func netnsOf(pod *api.PodSandbox) string {
	for _, ns := range pod.GetLinux().GetNamespaces() {
		if ns.GetType() == "network" {
			return ns.GetPath()
		}
	}
	return ""
}
