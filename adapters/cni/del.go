package cni

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
)

// del releases the addresses only after the return, so that no other pod gets one
// that is still in use.
func (c *call) del(ctx context.Context) error {
	if err := c.unlessLasting(c.giveBack(ctx)); err != nil {
		return err
	}
	return c.release(ctx)
}

// giveBack returns the attachment's NIC, whichever plugin lent it.
func (c *call) giveBack(ctx context.Context) error {
	reports, err := c.lender.ReturnAll(ctx, []netnsmove.Owner{c.env.owner()})
	if err != nil {
		return err
	}
	if err := c.loadAMD(); err != nil {
		return err
	}
	return c.takeOver(ctx, len(reports) > 0)
}

// unlessLasting drops the errors that a runtime's retry would not mend. The
// record stays, and the next loan or "niclend recover" takes it up.
func (c *call) unlessLasting(err error) error {
	if errors.Is(err, netnsmove.ErrUnfinished) || errors.Is(err, ipstate.ErrDamaged) {
		c.log.Warn(`the NIC is not fully restored; see "niclend status"`, "error", err)
		return nil
	}
	return err
}

func (c *call) gc(ctx context.Context) error {
	valid, err := c.conf.validOwners()
	if err != nil {
		return err
	}
	loans, err := c.lender.Loans(ctx)
	errs := []error{err}
	var orphans []netnsmove.Owner
	for _, loan := range loans {
		orphaned, err := c.isOrphan(ctx, loan, valid)
		errs = append(errs, err)
		if orphaned {
			c.log.Info("returning an orphan", "nic", loan.ID, "owner", loan.Owner.String())
			orphans = append(orphans, loan.Owner)
		}
	}
	_, err = c.lender.ReturnAll(ctx, orphans)
	errs = append(errs, c.unlessLasting(err))
	if err := errors.Join(errs...); err != nil {
		return err // An orphan may still have its addresses.
	}
	// An IPAM plugin takes a missing list for an empty one, and would release every address.
	if valid != nil {
		_, err = c.delegate(ctx, "GC")
	}
	return err
}

// isOrphan reports whether a loan is this network's and its attachment has ended.
// Without a list of valid attachments, only a namespace that is gone shows that.
func (c *call) isOrphan(ctx context.Context, loan netnsmove.Loan, valid map[netnsmove.Owner]bool) (bool, error) {
	if loan.Labels.Manager != Manager || loan.Labels.Network != c.conf.Name {
		return false, nil
	}
	if valid != nil {
		return !valid[loan.Owner], nil
	}
	liveness, err := c.lender.Liveness(ctx, loan)
	if errors.Is(err, netnsmove.ErrNoLoan) { // a DEL has come meanwhile
		return false, nil
	}
	return liveness == netnsmove.Gone, err
}

// validOwners returns nil if the runtime sent no list of attachments.
func (n *netConf) validOwners() (map[netnsmove.Owner]bool, error) {
	key, list := "cni.dev/valid-attachments", n.ValidAttachments
	if list == nil {
		key, list = "cni.dev/attachments", n.OldAttachments
	}
	if list == nil {
		return nil, nil
	}
	var attachments []types.GCAttachment
	if err := json.Unmarshal(list, &attachments); err != nil {
		return nil, failf(types.ErrDecodingFailure, "%s %.80s: want a list of objects with containerID and ifname", key, list)
	}
	valid := map[netnsmove.Owner]bool{}
	for i, a := range attachments {
		// Skipping a garbled entry would take the NIC from a running pod.
		if a.ContainerID == "" || a.IfName == "" {
			return nil, invalidf("%s[%d]: containerID %.80q, ifname %.80q: want both", key, i, a.ContainerID, a.IfName)
		}
		valid[ownerOf(a.ContainerID, a.IfName)] = true
	}
	return valid, nil
}
