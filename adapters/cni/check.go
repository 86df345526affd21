package cni

import (
	"context"
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/niclend/niclend/netnsmove"
)

// check compares the NIC with its record, which holds all that prevResult says of it.
func (c *call) check(ctx context.Context) error {
	if err := c.env.checkTarget(); err != nil {
		return err
	}
	if _, err := parseResult(c.conf.PrevResult); err != nil {
		return failf(types.ErrDecodingFailure, "prevResult: %w", err)
	}
	if err := c.checkLoan(ctx); err != nil {
		return err
	}
	_, err := c.delegate(ctx, "CHECK")
	return err
}

// checkLoan also passes a loan from before the switch to this plugin, since a
// runtime may tear down a pod that fails CHECK.
func (c *call) checkLoan(ctx context.Context) error {
	err := c.lender.Check(ctx, c.env.owner())
	if !errors.Is(err, netnsmove.ErrNoLoan) {
		return err
	}
	if err := c.loadAMD(); err != nil {
		return err
	}
	if held, unknown := c.holdsForeign(ctx); held || unknown != nil {
		return unknown
	}
	return err
}

func (c *call) status(ctx context.Context) error {
	err := c.lender.Ready(ctx)
	if err == nil {
		_, err = c.delegate(ctx, "STATUS")
	}
	if err != nil && codeOf(err) != types.ErrLimitedConnectivity {
		return failf(types.ErrPluginNotAvailable, "%w", err)
	}
	return err
}
