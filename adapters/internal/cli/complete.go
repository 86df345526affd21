package cli

import (
	"cmp"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/niclend/niclend/adapters/internal/terminal"
	"github.com/niclend/niclend/netnsmove"
)

func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usagef("%s takes one argument, %s; got %d", cmd.Name(), what, len(args))
		}
		return nil
	}
}

func completeWith(cmd *cobra.Command, flag string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

// completion is a word to offer, made safe for the shell to print.
func completion(word, description string) string {
	return cobra.CompletionWithDesc(terminal.Escape(word), terminal.Escape(description))
}

// completer offers words that come from completion. Cobra parses the
// flags of a completion after its hooks have run, so this opens the app again.
func (a *app) completer(words func(*cobra.Command) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		a.stderr = io.Discard
		if a.open() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return words(cmd), cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) completeNICs(keep func(listed) bool) cobra.CompletionFunc {
	return a.completer(func(cmd *cobra.Command) (words []string) {
		nics, _ := a.inventory(cmd.Context())
		for _, n := range nics {
			if keep(n) {
				words = append(words, completion(cmp.Or(n.Name, n.ID), n.stateText()))
			}
		}
		return words
	})
}

func isOffered(n listed) bool { return n.State == "free" || n.State == "shared" }

func (a *app) completeLoans(word func(netnsmove.Loan) string) cobra.CompletionFunc {
	return a.completer(func(cmd *cobra.Command) []string {
		loans, _ := a.lender.Loans(cmd.Context())
		return each(loans, word)
	})
}

// completeNetns offers the names of ip-netns(8), and then files.
func completeNetns(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	entries, _ := os.ReadDir(netnsDir)
	return each(entries, func(e os.DirEntry) string { return terminal.Escape(e.Name()) }), cobra.ShellCompDirectiveDefault
}
