package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/ipstate"
)

// Addressing is what a loan can get once its NIC is in the pod. The fields are as in Config.
type Addressing struct {
	Addresses []string `json:"addresses,omitempty"`
	Routes    []Route  `json:"routes,omitempty"`
	Rules     []Rule   `json:"rules,omitempty"`
}

func (a Addressing) isEmpty() bool { return len(a.Addresses)+len(a.Routes)+len(a.Rules) == 0 }

func (a Addressing) config() Config {
	return Config{Addresses: a.Addresses, Routes: a.Routes, Rules: a.Rules}
}

// SetAddressing adds addresses, routes and rules to the owner's standing loan, for an
// answer that needs the interface in the pod first, as DHCP's does. They are fitted in
// as if the loan's Config had listed them, and the loan that it returns shows them.
//
// a replaces what an earlier call added, so the zero Addressing takes that off again.
// Repeating a call changes nothing. After an error or a crash the link has either the
// earlier addressing or none; the next SetAddressing, Reconcile or return removes what
// a crash left half done.
//
// For a device that is driven from user space, the addresses and routes are only recorded.
//
// The error matches ErrNoLoan if the owner has no NIC in a pod, ErrDrift if the link
// has left the pod, and ErrInvalid for a bad value.
func (l *Lender) SetAddressing(ctx context.Context, owner Owner, a Addressing) (Loan, error) {
	if err := a.config().Validate(); err != nil {
		return Loan{}, err
	}
	return l.readdress(ctx, owner, func(t *transaction, r *record) error { return setAddressing(ctx, t, r, a) })
}

// WithdrawAddressing takes off what SetAddressing added, before the addresses are given
// back to whoever allocated them. The link no longer has them, and answers no ARP request
// for them. But a socket that is bound to one of the IPv4 addresses can still send, which a
// DHCP release needs, and the pod still accepts packets for it. That lasts until the return
// or the next SetAddressing, or the first Reconcile after 15 seconds.
//
// It reports whether SetAddressing had added anything, and so whether that is now out of
// use. An owner without a loan, or whose link is out of reach, gives false and no error.
// It can be repeated, also after a crash.
func (l *Lender) WithdrawAddressing(ctx context.Context, owner Owner) (withdrawn bool, _ error) {
	_, err := l.readdress(ctx, owner, func(t *transaction, r *record) error {
		if withdrawn = r.Added != nil; !withdrawn {
			return nil
		}
		return withdrawAddressing(ctx, t, r)
	})
	// A namespace whose path is gone can live on, with the addresses on its link.
	if errors.Is(err, ErrNoLoan) || errors.Is(err, ErrDrift) {
		return false, nil
	}
	return withdrawn && err == nil, err
}

// readdress runs change on the owner's standing loan, with that locked.
func (l *Lender) readdress(ctx context.Context, owner Owner, change func(*transaction, *record) error) (Loan, error) {
	peeked, err := lentTo(l.store, owner)
	if err != nil {
		return Loan{}, err
	}
	t, err := l.begin(l.host.Netns)
	if err != nil {
		return Loan{}, err
	}
	defer t.end()
	r, err := acquireRecord(ctx, t, peeked.ID)
	if err == nil && (r == nil || r.Owner != owner || r.Phase != PhaseLent) {
		err = fmt.Errorf("%w for %s", ErrNoLoan, owner)
	}
	if err == nil {
		err = change(t, r)
	}
	if err != nil {
		return Loan{}, fmt.Errorf("%s %s: %w", verbAddress, peeked.ID, err)
	}
	return r.Loan, nil
}

// added is the record of a SetAddressing.
type added struct {
	Addressing Addressing `json:"addressing"`
	// Pending says that it is being put on or taken off. After a crash it is taken off.
	Pending bool `json:"pending,omitempty"`
	// Withdrawn is when WithdrawAddressing took it off.
	Withdrawn time.Time       `json:"withdrawn,omitzero"`
	Undo      podnet.Addition `json:"undo,omitzero"`
	// Rules are those of the loan's PodRules that it brought.
	Rules []ipstate.Rule `json:"rules,omitempty"`
	// Interface is the loan's without it.
	Interface Interface `json:"interface"`
}

func (a *added) prefixes() (prefixes []netip.Prefix) {
	for _, address := range a.Undo.Addresses {
		prefixes = append(prefixes, address.Prefix)
	}
	return prefixes
}

// addressesInPod returns those that the loan has put on the link, or was about to.
func (r *record) addressesInPod() []netip.Prefix {
	if r.Added == nil {
		return r.Interface.Addresses
	}
	return slices.Concat(r.Interface.Addresses, r.Added.prefixes())
}

// repairAddressing takes off what an interrupted SetAddressing has left, or a withdrawal that no return has followed.
func repairAddressing(ctx context.Context, t *transaction, r *record) error {
	const releaseTime = 15 * time.Second
	if r.Added == nil {
		return nil
	}
	if isOverdue := !r.Added.Withdrawn.IsZero() && time.Since(r.Added.Withdrawn) > releaseTime; !r.Added.Pending && !isOverdue {
		return nil
	}
	return setAddressing(ctx, t, r, Addressing{})
}

func setAddressing(ctx context.Context, t *transaction, r *record, a Addressing) error {
	stands := r.Added != nil && r.Addressed && reflect.DeepEqual(r.Added.Addressing.config().parsed(), a.config().parsed())
	if stands || r.Added == nil && a.isEmpty() {
		return nil
	}
	if !r.hasLink() {
		return noteAddressing(t, r, a)
	}
	pod, link, err := openLink(r)
	if err != nil {
		return err
	}
	defer pod.close()
	remove := func(ctx context.Context) (err error) {
		if r.Added != nil {
			_, err = t.run(ctx, verbAddress, &addressRemoval{tx: t, record: r, pod: pod, link: link})
		}
		return err
	}
	if err := remove(ctx); err != nil || a.isEmpty() {
		return err
	}
	if _, err := t.run(ctx, verbAddress, &addressAddition{tx: t, record: r, pod: pod, link: link, want: a}); err != nil {
		return withUndoError(err, remove(context.WithoutCancel(ctx)))
	}
	return nil
}

func withdrawAddressing(ctx context.Context, t *transaction, r *record) error {
	if !r.hasLink() {
		r.Interface, r.Addressed = r.Added.Interface, false
		return t.save(r)
	}
	pod, link, err := openLink(r)
	if err != nil {
		return err
	}
	defer pod.close()
	_, err = t.run(ctx, verbAddress, &addressWithdrawal{addressRemoval{tx: t, record: r, pod: pod, link: link}})
	return err
}

// noteAddressing is setAddressing for a device that has no link. One write does it all.
func noteAddressing(t *transaction, r *record, a Addressing) error {
	if r.Added != nil {
		r.Interface, r.Added = r.Added.Interface, nil
	}
	if r.Addressed = !a.isEmpty(); r.Addressed {
		r.Added = &added{Addressing: a, Interface: r.Interface}
		r.Interface.Routes = a.Routes
		for _, address := range a.config().parsed().pod.Addresses {
			r.Interface.Addresses = append(r.Interface.Addresses, address.Prefix)
		}
	}
	return t.save(r)
}
