package pool

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/niclend/niclend/adapters/internal/reconcile"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// The defaults of an Inventory.
const (
	DefaultGrace    = time.Minute
	DefaultInterval = 10 * time.Second
)

// retryPause follows a look that failed, as one does while links come and go.
const retryPause = time.Second

// Entry is one NIC of a pool.
type Entry struct {
	Pool *Pool
	// Device is the NIC as it is on the host or, while it is lent or missing, as
	// it last was. It is shared: do not change it.
	Device nic.Device
	// Fault says why the NIC is unhealthy. It is empty for a healthy one.
	Fault string
}

// Inventory follows the NICs that a config selects. Config and Lender are required.
type Inventory struct {
	Config *Config
	Lender *netnsmove.Lender
	Host   nic.Options
	// Grace is how long a fault must last to count. Negative means not at all.
	Grace time.Duration
	// Interval is the pause between looks at lent NICs, of which the host gets no
	// events. With nothing lent there are no such looks.
	Interval time.Duration
	// Stray, if set, is nudged when a lent NIC is not in its pod; see reconcile.Loop.
	Stray  chan<- struct{}
	Logger *slog.Logger
}

// Run calls report with all entries, sorted by device ID, at once and whenever
// they change. A lent NIC stays listed, whoever lent it and whenever. Calls do
// not overlap. Run returns nil when ctx ends.
func (inv Inventory) Run(ctx context.Context, report func([]Entry)) error {
	events := make(chan struct{}, 1)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		// The list is not used: it must be taken between two readings of the records.
		return nic.Watch(running, inv.Host, func([]nic.Device) { reconcile.Nudge(events) })
	})
	group.Go(func() error {
		inv.follow(running, events, report)
		return nil
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (inv Inventory) follow(ctx context.Context, events <-chan struct{}, report func([]Entry)) {
	log := cmp.Or(inv.Logger, slog.New(slog.DiscardHandler))
	t := tracker{config: inv.Config, grace: cmp.Or(inv.Grace, DefaultGrace), log: log}
	var last []Entry
	var due <-chan time.Time
	var failure string
	var latest survey
	for {
		select {
		case <-ctx.Done():
			return
		case <-events:
			latest = survey{}
		case <-due:
		}
		var err error
		if latest, err = inv.survey(ctx, latest); err != nil {
			if ctx.Err() == nil && err.Error() != failure {
				log.Warn("cannot list NICs; will keep trying", "error", err)
			}
			failure, due = err.Error(), time.After(retryPause)
			continue
		}
		seen, lent := inv.sightings(ctx, latest)
		entries, wait := t.update(seen, time.Now())
		if interval := cmp.Or(inv.Interval, DefaultInterval); lent && (wait == 0 || interval < wait) {
			wait = interval
		}
		if failure, due = "", nil; wait != 0 {
			due = time.After(wait)
		}
		if !reflect.DeepEqual(entries, last) {
			last = entries
			report(entries)
		}
	}
}

// Look returns what Run would first report with no grace period, and the NICs
// that are selected but not offered, with the reason as their Fault.
func (inv Inventory) Look(ctx context.Context) (offered, withheld []Entry, err error) {
	now, err := inv.survey(ctx, survey{})
	if err != nil {
		return nil, nil, err
	}
	seen, _ := inv.sightings(ctx, now)
	t := tracker{config: inv.Config, log: slog.New(slog.DiscardHandler)}
	offered, _ = t.update(seen, time.Now())
	return offered, t.withheld, nil
}

// survey is the host's NICs between two readings of the records. A record is
// written before a NIC leaves and removed after it is whole again, so a NIC
// caught in between is in one of the readings.
type survey struct {
	before, after []netnsmove.Loan
	devices       []nic.Device
}

// survey returns last, which no kernel event has outdated, if the records are
// still the same. That spares the drivers a round of questions at each interval.
func (inv Inventory) survey(ctx context.Context, last survey) (s survey, err error) {
	if s.before, err = inv.Lender.Loans(ctx); err != nil {
		return survey{}, err
	}
	if last.devices != nil && reflect.DeepEqual(s.before, last.before) && reflect.DeepEqual(s.before, last.after) {
		return last, nil
	}
	if s.devices, err = nic.List(ctx, inv.Host); err != nil {
		return survey{}, err
	}
	if s.after, err = inv.Lender.Loans(ctx); err != nil {
		return survey{}, err
	}
	return s, nil
}

// sightings merges a survey into one view of each NIC, looking into the pods.
func (inv Inventory) sightings(ctx context.Context, from survey) (seen map[string]sighting, lent bool) {
	seen = map[string]sighting{}
	for _, d := range from.devices {
		seen[d.ID] = onHost(d)
	}
	for _, loan := range from.before {
		if moves(loan) {
			seen[loan.Device.ID], lent = sighting{device: loan.Device, recorded: true, moving: true}, true
		}
	}
	for _, loan := range from.after {
		if loan.Phase == netnsmove.PhaseDamaged {
			if s, ok := seen[loan.ID]; ok && !s.elsewhere {
				s.fault = "its loan record is damaged"
				seen[loan.ID] = s
			}
			lent = true
		} else if moves(loan) {
			seen[loan.Device.ID], lent = inv.onLoan(ctx, loan), true
		}
	}
	return seen, lent
}

// moves reports whether a loan takes its NIC's link from the host.
func moves(loan netnsmove.Loan) bool {
	return loan.Phase != netnsmove.PhaseReserved && loan.Phase != netnsmove.PhaseDamaged &&
		loan.Child == nil && loan.Device.Userspace == nil
}

func (inv Inventory) onLoan(ctx context.Context, loan netnsmove.Loan) sighting {
	s := sighting{device: loan.Device, recorded: true}
	switch loan.Phase {
	case netnsmove.PhaseLent:
		status, err := inv.Lender.LinkStatus(ctx, loan)
		switch {
		case errors.Is(err, nic.ErrNotFound):
			s.fault = "its link is no longer in its pod"
			reconcile.Nudge(inv.Stray)
		case err != nil:
			s.moving = true // not knowing is no reason to change the verdict
		case status.Up && !status.Carrier:
			s.fault = noCarrier
		}
	case netnsmove.PhaseReturning:
		if s.moving = len(loan.Unfinished) == 0; !s.moving {
			s.fault = "its return is unfinished: " + loan.Unfinished[0]
		}
	default:
		s.moving = true
	}
	return s
}
