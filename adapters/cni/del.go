package cni

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/niclend/niclend/adapters/internal/reconcile"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
)

// del releases the addresses last, so that no other pod gets one that is still in use.
func (c *call) del(ctx context.Context) error {
	owner := c.env.owner()
	// If the records cannot be read, Return says so.
	loans, _ := c.lender.Loans(ctx)
	err := c.lender.Return(ctx, owner)
	if err == nil {
		err = c.takeOver(ctx, slices.ContainsFunc(loans, func(l netnsmove.Loan) bool { return l.Owner == owner }))
	}
	return errors.Join(c.unlessLasting(err), c.release(ctx))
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
	for _, loan := range loans {
		if loan.Labels.Manager != Manager || loan.Labels.Network != c.conf.Name {
			continue
		}
		if valid != nil && !valid[loan.Owner] || valid == nil && reconcile.Abandoned(ctx, c.lender, loan) {
			c.log.Info("returning an orphan", "nic", loan.ID, "owner", loan.Owner.String())
			errs = append(errs, c.unlessLasting(c.lender.Return(ctx, loan.Owner)))
		}
	}
	// An IPAM plugin takes a missing list for an empty one, and would release every address.
	if valid != nil {
		_, err = c.delegate(ctx, "GC")
		errs = append(errs, err)
	}
	return errors.Join(errs...)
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
