package netnsmove

import (
	"context"
	"errors"
)

// linklessDevice is a function that is bound to VFIO or UIO, or that has only an RDMA device.
// A loan keeps others from it, applies its VF settings, and moves an exclusive RDMA device.
type linklessDevice struct{}

func (linklessDevice) check(l *lending) error {
	return checkSpare(l.claim.device, l.claim.request.AllowProtected)
}

func (linklessDevice) reserve(*lending) error { return nil }

func (linklessDevice) plan(l *lending) error {
	s := l.claim.settings
	l.record.Interface = Interface{Name: s.pod.Link.Name, MAC: value(s.vf).MAC}
	return planRDMA(l.tx.host, l.record, s.leavesRDMA)
}

func (linklessDevice) attach(_ context.Context, l *lending) error {
	if err := moveRDMAIn(l.tx.host, l.claim.pod, l.record); err != nil {
		return err
	}
	_, err := describeRDMA(l.claim.pod, l.record)
	return err
}

func (linklessDevice) detach(ctx context.Context, b *returning, at *location) error {
	_, err := returnRDMA(ctx, b, at)
	return errors.Join(err, b.resetVF(ctx))
}
