// Package reconcile keeps returning the NICs that no teardown brought home.
package reconcile

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/niclend/niclend/netnsmove"
)

// DefaultInterval is the pause between rounds unless Loop.Interval sets one.
const DefaultInterval = 30 * time.Second

// Loop calls Lender.Reconcile again and again. Only Lender is required. The
// callbacks run on Run's goroutine.
type Loop struct {
	Lender   *netnsmove.Lender
	Interval time.Duration
	// Nudge starts a round early. Give it a buffer of one and use the function
	// Nudge, so that a burst of events costs one round.
	Nudge <-chan struct{}
	// Alive is passed to Lender.Reconcile. It sees every program's loans and
	// must say true of those that are not its own.
	Alive func(netnsmove.Loan) bool
	// Repaired is told of each loan that a round ended.
	Repaired func(netnsmove.Loan)
	// AfterRound is told of the end of each round, and of its error.
	AfterRound func(error)
	// Logger gets each repair, and each problem when it appears and when it ends.
	Logger *slog.Logger
}

// Nudge asks for a round without waiting for it.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run makes a round at once and more until ctx ends. No error stops it.
func (l Loop) Run(ctx context.Context) {
	log := cmp.Or(l.Logger, slog.New(slog.DiscardHandler))
	interval := l.Interval
	if interval <= 0 {
		interval = DefaultInterval
	}
	timer := time.NewTimer(interval)
	defer timer.Stop()
	var problems map[string]bool
	for {
		ended, err := l.Lender.Reconcile(ctx, l.Alive)
		for _, loan := range ended {
			log.Info("returned an abandoned NIC", "nic", loan.ID, "name", loan.Device.Name, "owner", loan.Owner.String())
			if l.Repaired != nil {
				l.Repaired(loan)
			}
		}
		if ctx.Err() != nil {
			return
		}
		problems = logChanges(log, problems, err)
		if l.AfterRound != nil {
			l.AfterRound(err)
		}
		timer.Reset(interval)
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-l.Nudge:
		}
	}
}

// logChanges logs how err differs from the problems known so far, and returns
// the present ones. Joined errors take a line each, so one that lasts is not
// logged again when another comes or goes.
func logChanges(log *slog.Logger, known map[string]bool, err error) map[string]bool {
	now := map[string]bool{}
	if err != nil {
		for problem := range strings.SplitSeq(err.Error(), "\n") {
			if !known[problem] && !now[problem] {
				log.Warn("cannot reconcile; will keep trying", "error", problem)
			}
			now[problem] = true
		}
	}
	for problem := range known {
		if !now[problem] {
			log.Info("problem is gone", "was", problem)
		}
	}
	return now
}
