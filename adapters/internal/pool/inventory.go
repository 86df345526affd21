package pool

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// The defaults of an Inventory.
const (
	DefaultGrace    = time.Minute
	DefaultInterval = 10 * time.Second
)

// Entry is one NIC of a pool.
type Entry struct {
	Pool *Pool
	// Device is the NIC as it is on the host or, while it is lent or missing, as
	// it last was. It is shared: do not change it.
	Device nic.Device
	// Fault says why the NIC is unhealthy. It is empty for a healthy one.
	Fault string
}

// Inventory follows the NICs that a config selects. Config, Lender and Logger are required.
type Inventory struct {
	Config *Config
	Lender *netnsmove.Lender
	// Grace is how long a fault must last to count. Negative means not at all.
	Grace time.Duration
	// Interval is the pause between looks at the NICs in pods.
	Interval time.Duration
	// Stray, if set, is nudged when a lent NIC has a fault, since it may have left its pod.
	Stray  chan<- struct{}
	Logger *slog.Logger
}

// Run calls report with all entries, sorted by device ID, at once and whenever
// they change. A lent NIC stays listed, whoever lent it and whenever. Calls do
// not overlap. Run returns nil when ctx ends.
func (inv Inventory) Run(ctx context.Context, report func([]Entry)) error {
	var node wait.Latest[[]netnsmove.NIC]
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return inv.Lender.WatchNICs(running, cmp.Or(inv.Interval, DefaultInterval), node.Set) })

	t := tracker{config: inv.Config, grace: cmp.Or(inv.Grace, DefaultGrace), log: inv.Logger}
	var last []Entry
	for running.Err() == nil {
		nics, changed := node.Get()
		var due <-chan time.Time
		if nics != nil {
			entries, pause := t.update(nics, time.Now())
			if pause != 0 {
				due = time.After(pause)
			}
			if !reflect.DeepEqual(entries, last) {
				last = entries
				report(entries)
			}
		}
		if slices.ContainsFunc(nics, func(n netnsmove.NIC) bool { return len(n.Loans) > 0 && n.Fault.Cause != "" }) {
			wait.Nudge(inv.Stray)
		}
		select {
		case <-running.Done():
		case <-changed:
		case <-due:
		}
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// Look returns what Run would first report with no grace period, and the NICs
// that are selected but not offered, with the reason as their Fault.
func (inv Inventory) Look(ctx context.Context) (offered, withheld []Entry, _ error) {
	nics, err := inv.Lender.NICs(ctx)
	if err != nil {
		return nil, nil, err
	}
	t := tracker{config: inv.Config, log: slog.New(slog.DiscardHandler)}
	offered, _ = t.update(nics, time.Now())
	return offered, t.withheld, nil
}
