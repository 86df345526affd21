package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/niclend/niclend/adapters/internal/terminal"
	"github.com/niclend/niclend/netnsmove"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "status",
		Short:             "Show who holds what, since when, and what is unfinished",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			loans, err := a.lender.Loans(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(orEmpty(loans), func(w terminal.Table) {
				if len(loans) == 0 {
					w.Line("Nothing is lent.")
					return
				}
				row(w, "LOAN", "NAME", "PHASE", "AGE", "BY", "OWNER", "POD", "AS", "ADDRESSES")
				for _, l := range loans {
					row(w, l.ID, l.Device.Name, string(l.Phase), age(l.Since), l.Labels.Manager, shortOwner(l.Owner), podOf(l),
						l.Interface.Name, brief(l.Interface.Addresses))
				}
				for _, l := range loans {
					if problem, fix := a.trouble(cmd.Context(), l); problem != "" {
						w.Line()
						w.Linef("%s: %s. %s", l.ID, problem, fix)
					}
					for _, item := range l.Unfinished {
						w.Linef("  - %s", item)
					}
				}
			})
		},
	}
}

// trouble says what is wrong with a loan and what to do, or nothing.
func (a *app) trouble(ctx context.Context, l netnsmove.Loan) (problem, fix string) {
	switch {
	case l.Phase == netnsmove.PhaseDamaged:
		return "the record cannot be read", "Set the NIC up by hand, then run 'niclend forget " + l.ID + "'."
	case l.Phase == netnsmove.PhaseReturning:
		return "the return is unfinished", "Run 'niclend recover'."
	case l.Phase == netnsmove.PhaseLending:
		return "the loan is under way or was interrupted", "If this lasts, run 'niclend recover'."
	case l.Phase != netnsmove.PhaseLent:
		return "", ""
	}
	switch liveness, err := a.lender.Liveness(ctx, l); {
	case liveness == netnsmove.Gone:
		return "its namespace " + l.Netns + " is gone", "Run 'niclend recover'."
	case err != nil && !errors.Is(err, netnsmove.ErrNoLoan):
		return err.Error(), "Try again as root on the host."
	}
	return "", ""
}
