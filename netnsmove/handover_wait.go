package netnsmove

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/ipstate"
)

// acquireWhole is acquire, after a bounded wait for what the NICs' last returns left to
// other owners. It waits without a lock. Whatever is still missing, or cannot be told,
// is for the loan to warn of.
func acquireWhole(ctx context.Context, t *transaction, claims []*claim) (failed int, _ error) {
	if failed, err := acquire(ctx, t, claims); err != nil {
		return failed, err
	}
	waiting := slices.Clone(claims)
	areWhole := func() bool {
		waiting = slices.DeleteFunc(waiting, func(c *claim) bool { return !c.lacksSomething(t) })
		return len(waiting) == 0
	}
	if areWhole() {
		return 0, nil
	}
	t.releaseAll()
	bounded, cancel := context.WithTimeout(ctx, t.lender.ownerWait)
	defer cancel()
	wait.Until(bounded, 20*time.Millisecond, 250*time.Millisecond, areWhole)
	return acquire(ctx, t, claims)
}

// lacksSomething reports whether the claim's pod would get more after a wait. The time
// counts from the return, so a pod with many NICs, or with a reservation, waits only once.
func (c *claim) lacksSomething(t *transaction) bool {
	if c.repeated || c.device.Index == 0 {
		return false
	}
	h, _ := t.lender.readHandover(c.id)
	if h == nil || len(h.Items) == 0 || time.Since(h.Since) > t.lender.ownerWait {
		return false
	}
	state, err := t.host.state.Capture(c.device.Name)
	return err == nil && len(c.carried(missing(h.Items, state))) > 0
}

// carried returns those of the items that the claim asks to have in its pod.
func (c *claim) carried(items []ipstate.Item) []ipstate.Item {
	return slices.DeleteFunc(items, func(item ipstate.Item) bool {
		return !c.settings.pod.CarryRoutes && (item.Kind != "address" || !c.settings.pod.CarryAddresses)
	})
}

// planOwners notes in a loan's record who else owns a part of its state, and warns of
// what they have not put back since the last return.
func planOwners(l *lending) {
	r := l.record
	tenure, err := findManager(l.tx.host, r.Device.Index)
	if err != nil {
		r.Warnings = append(r.Warnings, "cannot tell whether a network manager has the NIC: "+err.Error())
	}
	h, err := l.tx.lender.readHandover(r.ID)
	if err != nil {
		r.Warnings = append(r.Warnings, "cannot tell whether the pod lacks something: "+err.Error())
	} else if h != nil {
		tenure = cmp.Or(tenure, h.absentManager(r.state))
		r.Warnings = append(r.Warnings, warnOfMissing(l.claim.carried(h.outstanding(r.state)))...)
	}
	r.Manager, r.Delegated = tenure, r.state.Delegated()
	if tenure != nil {
		_, theirs := tenure.Split(r.state, nil)
		r.Delegated = append(r.Delegated, tenure.Items(theirs)...)
	}
}

func warnOfMissing(items []ipstate.Item) (warnings []string) {
	const most = 20
	for _, item := range items[:min(len(items), most)] {
		warnings = append(warnings, fmt.Sprintf("not carried: %s %s, which %s has not put back since an earlier loan", item.Kind, item.Key, item.Owner))
	}
	if len(items) > most {
		warnings = append(warnings, fmt.Sprintf("not carried: %d more that are not back since an earlier loan", len(items)-most))
	}
	return warnings
}
