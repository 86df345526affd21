package cni

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/niclend/niclend/adapters/internal/ipam"
	"github.com/niclend/niclend/netnsmove"
)

func (n *netConf) ipamType() string {
	if n.IPAM == nil {
		return ""
	}
	return strings.TrimSpace(n.IPAM.Type)
}

func (n *netConf) prefersIPAMRoutes() bool {
	if prefer := n.Options.PreferIPAMRoutes; prefer != nil {
		return *prefer
	}
	return n.isDropIn()
}

// ipam returns the IPAM plugin as it is called for an attachment with the given environment.
func (c *call) ipam(env environ) ipam.Attachment {
	plugin := ipam.Plugin{Type: c.conf.ipamType(), Path: env.get(envPath), Config: c.stdin, Environ: env, Stderr: c.stderr}
	if plugin.Type == c.conf.Type { // delegating to the program that is running would never end
		plugin.Path = ""
	}
	return ipam.Attachment{Plugin: plugin, Owner: env.owner(), PreferRoutes: c.conf.prefersIPAMRoutes(), GlobalScope: c.conf.isDropIn()}
}

// delegate passes a command on to the IPAM plugin, if there is one.
func (c *call) delegate(ctx context.Context, command string) error {
	if c.conf.ipamType() == "" {
		return nil
	}
	_, err := c.ipam(c.env).Run(ctx, command)
	return err
}

// releaseAround calls giveBack, which ends the attachments' loans, and releases their addresses.
func (c *call) releaseAround(ctx context.Context, giveBack func() error, attachments ...environ) error {
	var all []ipam.Attachment
	for _, env := range attachments {
		if c.conf.ipamType() != "" {
			all = append(all, c.ipam(env))
		}
	}
	unreleased, err := ipam.Return(ctx, c.lender, all, giveBack)
	if err != nil {
		return err
	}
	// A plugin that is not installed has failed the ADD, and must not fail the teardown too.
	if err = errors.Join(unreleased...); errors.Is(err, ipam.ErrNotInstalled) {
		c.log.Warn("no addresses released", "error", err)
		return nil
	}
	return err
}

// about returns the environment of a DEL for a loan, which has yet to get one.
func (e environ) about(loan netnsmove.Loan) environ {
	args := ipam.PodArgs(loan.Labels.PodNamespace, loan.Labels.PodName, loan.Labels.PodUID)
	return append(slices.Clone(e), envContainerID+"="+loan.Owner.ID, envIfName+"="+loan.Interface.Name, envNetns+"="+loan.Netns, envArgs+"="+args)
}
