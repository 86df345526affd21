package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/niclend/niclend/adapters/internal/terminal"
	"github.com/niclend/niclend/nic"
)

func (a *app) cordonCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "cordon NIC",
		Short: "Take a NIC out of service",
		Long: `Take a NIC out of service, with its virtual functions and children. It is offered
and lent to no one new until 'niclend uncordon', even after a reboot. A pod that has it keeps it.`,
		Args:              oneArgument("a NIC"),
		ValidArgsFunction: a.completeNICs(func(n listed) bool { return n.Cordon == nil }),
		RunE: func(cmd *cobra.Command, args []string) error {
			selector, err := nic.ParseSelector(args[0])
			if err != nil {
				return err
			}
			cordon, err := a.lender.Cordon(cmd.Context(), selector, reason)
			if err != nil {
				return err
			}
			return a.print(cordon, func(w terminal.Table) {
				w.Linef("Cordoned %s.", cordon.ID)
				if len(cordon.PodUIDs) > 0 {
					w.Line("A pod has it, and keeps it. 'niclend status' shows which.")
				}
			})
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "`text` that says why")
	return cmd
}

func (a *app) uncordonCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "uncordon NIC",
		Short:             "Put a NIC back into service",
		Args:              oneArgument("a NIC"),
		ValidArgsFunction: a.completeNICs(func(n listed) bool { return n.Cordon != nil }),
		RunE: func(cmd *cobra.Command, args []string) error {
			selector, err := nic.ParseSelector(args[0])
			if err != nil {
				return err
			}
			var result struct {
				WasCordoned bool `json:"wasCordoned"`
			}
			if result.WasCordoned, err = a.lender.Uncordon(cmd.Context(), selector); err != nil {
				return err
			}
			return a.print(result, func(w terminal.Table) {
				if result.WasCordoned {
					w.Linef("Uncordoned %s.", args[0])
				} else {
					w.Linef("%s was not cordoned.", args[0])
				}
			})
		},
	}
}

// cordonText and faultText are empty for a NIC that has none.
func (n listed) cordonText() string {
	if n.Cordon == nil {
		return ""
	}
	text := "cordoned" + since(n.Cordon.Since)
	if n.Cordon.ID != n.ID {
		text += " with " + n.Cordon.ID
	}
	if n.Cordon.Reason != "" {
		text += ": " + n.Cordon.Reason
	}
	return text
}

func (n listed) faultText() string {
	if n.Fault.Cause == "" {
		return ""
	}
	return "unhealthy" + since(n.Fault.Since) + ": " + n.Fault.Cause
}

func since(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return " since " + t.UTC().Format(time.RFC3339)
}
