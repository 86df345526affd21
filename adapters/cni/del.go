package cni

import (
	"context"
	"errors"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
)

func (c *call) del(ctx context.Context) error {
	return c.releaseAround(ctx, func() error { return c.unlessLasting(c.giveBack(ctx)) }, c.env)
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
