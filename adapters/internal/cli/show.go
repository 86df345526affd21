package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/niclend/niclend/adapters/internal/terminal"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func (a *app) showCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show NIC",
		Short:             "Describe a NIC and its loans",
		Args:              oneArgument("a NIC"),
		ValidArgsFunction: a.completeNICs(func(listed) bool { return true }),
		RunE: func(cmd *cobra.Command, args []string) error {
			n, err := a.find(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if n.Index != 0 && (len(n.Loans) == 0 || n.State == "reserved" || n.State == "shared") {
				if n.Outstanding, err = a.lender.Outstanding(cmd.Context(), n.Device); err != nil {
					a.warnf("cannot tell what is not back since the last loan: %v", err)
				}
			}
			return a.print(n, func(w terminal.Table) {
				describeDevice(w, n)
				field(w, "Not back yet", each(n.Outstanding, ipstate.Item.String)...)
				for _, loan := range n.Loans {
					w.Line()
					field(w, "Loan", pairs("", loan.ID+",", "", string(loan.Phase), "by", loan.Labels.Manager, "for", loan.Labels.Network))
					if !loan.Since.IsZero() {
						field(w, "Since", loan.Since.Format(time.RFC3339))
					}
					describeLoan(w, loan)
					if loan.Phase != netnsmove.PhaseLent {
						continue
					}
					if s, err := a.lender.LinkStatus(cmd.Context(), loan); err == nil {
						field(w, "Link now", fmt.Sprintf("%s, %d bytes in, %d out", linkState(s.Up, s.Carrier), s.RxBytes, s.TxBytes))
					} else if !errors.Is(err, nic.ErrNotFound) {
						field(w, "Link now", "unknown: "+err.Error())
					}
				}
			})
		},
	}
}

// find looks a NIC up on the host and in the records, which know a lent one's name.
func (a *app) find(ctx context.Context, text string) (listed, error) {
	selector, err := nic.ParseSelector(text)
	if err != nil {
		return listed{}, err
	}
	n, err := a.lender.Find(ctx, selector)
	return describe(n), a.unlessDenied(err, n.Device.ID != "")
}

func describeDevice(w terminal.Table, n listed) {
	field(w, "ID", n.ID)
	field(w, "Name", strings.Join(append([]string{n.Name}, n.AltNames...), ", "))
	field(w, "State", n.stateText())
	field(w, "Kind", pairs("", string(n.Kind), "type", n.LinkType))
	field(w, "Driver", pairs("", n.Driver, "firmware", n.Firmware))
	field(w, "MAC", pairs("", n.MAC, "permanent", n.PermanentMAC))
	field(w, "Link", pairs("", n.link(), "mtu", n.MTU))
	if n.SpeedMbps > 0 {
		field(w, "Speed", fmt.Sprintf("%d Mbit/s", n.SpeedMbps))
	}
	field(w, "Addresses", each(n.Addresses, netip.Prefix.String)...)
	if p := n.PCI; p != nil {
		field(w, "PCI", pairs("", p.Address, "vendor", p.Vendor, "device", p.Device, "driver", p.Driver, "IOMMU group", p.IOMMUGroup))
		field(w, "PCI path", strings.Join(append([]string{p.Root}, p.Bridges...), " > "))
		if p.NUMANode >= 0 {
			field(w, "NUMA node", strconv.Itoa(p.NUMANode))
		}
	}
	if vf := n.VF; vf != nil {
		field(w, "Parent", pairs("", vf.PF, "", vf.PFName, "function", strconv.Itoa(vf.Index)))
	}
	if n.TotalVFs > 0 {
		field(w, "VFs", fmt.Sprintf("%d of %d", n.NumVFs, n.TotalVFs))
	}
	if r := n.RDMA; r != nil {
		field(w, "RDMA", append([]string{r.Name}, each(r.CharDevices, devicePath)...)...)
	}
	if u := n.Userspace; u != nil {
		field(w, "User space", each(u.CharDevices, devicePath)...)
	}
}

func devicePath(d nic.CharDevice) string { return d.Path }
