package netnsmove

import "context"

// userspaceDevice is a function that is bound to VFIO or UIO. It has no link, and a
// loan only keeps others from it and applies its VF settings.
type userspaceDevice struct{}

func (userspaceDevice) check(l *lending) error {
	return checkSpare(l.claim.device, l.claim.request.AllowProtected)
}

func (userspaceDevice) reserve(*lending) error { return nil }

func (userspaceDevice) plan(l *lending) error {
	s := l.claim.settings
	l.record.Interface = Interface{Name: s.pod.Link.Name, MAC: value(s.vf).MAC}
	return nil
}

func (userspaceDevice) attach(*lending) error { return nil }

func (userspaceDevice) detach(ctx context.Context, b *returning, _ *location) error {
	return b.resetVF(ctx)
}
