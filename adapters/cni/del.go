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
	owner := c.env.owner()
	loans, listErr := c.lender.Loans(ctx)
	if err := c.lender.Return(ctx, owner); err != nil {
		return err
	}
	// A failure to read other NICs' records matters only if this one's was not found.
	hadRecord := slices.ContainsFunc(loans, func(l netnsmove.Loan) bool { return l.Owner == owner })
	if listErr != nil && !hadRecord {
		return listErr
	}
	if err := c.loadAMD(); err != nil {
		return err
	}
	return c.takeOver(ctx, hadRecord)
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
	if err := errors.Join(errs...); err != nil {
		return err // An orphan may still have its addresses.
	}
	// An IPAM plugin takes a missing list for an empty one, and would release every address.
	if valid != nil {
		_, err = c.delegate(ctx, "GC")
	}
	return err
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
