package cni

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/niclend/niclend/adapters/internal/devinfo"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func (c *call) add(ctx context.Context) error {
	if err := c.env.checkTarget(); err != nil {
		return err
	}
	request, err := newRequest(&c.conf, c.env)
	if err != nil {
		return err
	}
	result, err := parseResult(c.conf.PrevResult)
	if err != nil {
		return failf(types.ErrDecodingFailure, "prevResult: %w", err)
	}
	if len(c.conf.ignored) > 0 {
		c.log.Warn(`ignoring top-level keys; this plugin's own go under "niclend"`, "keys", c.conf.ignored)
	}
	if err := c.loadAMD(); err != nil {
		return err
	}
	// The loan would record a NIC that came home bare from amd-host-device as it is now.
	if err := c.recallListed(ctx, request.Device); err != nil {
		return err
	}
	if err := c.lend(ctx, request, result); err != nil {
		return errors.Join(err, c.releaseUnused(context.WithoutCancel(ctx), request.Owner))
	}
	return nil
}

// releaseUnused releases the addresses after a failed ADD, unless a NIC may have
// them: that of an earlier ADD, or one that did not get home. The runtime's DEL
// releases them in that case.
func (c *call) releaseUnused(ctx context.Context, owner netnsmove.Owner) error {
	loans, err := c.lender.Loans(ctx)
	if err != nil {
		return fmt.Errorf("cannot tell whether the addresses are in use: %w", err)
	}
	// A damaged record may not say whose it is.
	if slices.ContainsFunc(loans, func(l netnsmove.Loan) bool { return l.Owner == owner || l.Owner.ID == "" }) {
		return nil
	}
	return c.release(ctx)
}

// lend runs IPAM first, so that its failure costs no move and the NIC is set up in one step.
func (c *call) lend(ctx context.Context, request netnsmove.Request, result *types100.Result) error {
	ipam, err := c.allocate(ctx)
	if err != nil {
		return err
	}
	request.Config = withAllocation(request.Config, ipam)
	loan, err := c.lender.Lend(ctx, request)
	if errors.Is(err, netnsmove.ErrProtected) {
		return failf(codeProtected, "%w; to lend it all the same, set niclend.allowProtected", err)
	} else if err != nil {
		return err
	}
	c.log.Info("lent", "nic", loan.ID, "name", loan.Device.Name, "addresses", loan.Interface.Addresses)
	for _, warning := range loan.Warnings {
		c.log.Warn(warning, "nic", loan.ID)
	}
	if err := writeDeviceInfo(c.conf.RuntimeConfig.DeviceInfoFile, loan); err != nil {
		c.log.Warn("cannot write the device-info file", "error", err)
	}
	c.conf.report(result, loan, ipam)
	answer, err := result.GetAsVersion(c.conf.CNIVersion)
	if err == nil {
		err = answer.PrintTo(c.stdout)
	}
	if err != nil {
		return errors.Join(failf(types.ErrIOFailure, "print the result: %w", err), c.lender.Return(context.WithoutCancel(ctx), request.Owner))
	}
	return nil
}

// writeDeviceInfo completes the file that Multus copied from the device plugin, or makes it.
func writeDeviceInfo(path string, loan netnsmove.Loan) error {
	d := loan.Device
	if path == "" || d.PCI == nil || d.Kind == nic.KindSubfunction || loan.Child != nil {
		return nil
	}
	info, err := devinfo.Read(path)
	if errors.Is(err, devinfo.ErrOtherType) {
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	info.Address = d.PCI.Address
	if d.VF != nil {
		info.PFAddress = d.VF.PF
	}
	if loan.RDMA != nil {
		info.RDMADevice = loan.RDMA.Name
	}
	return devinfo.Write(path, info)
}
