package netnsmove

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// DefaultStateDir is where loans are recorded unless Options says otherwise.
const DefaultStateDir = "/run/niclend"

const defaultReturnWait = 3 * time.Second

// Options configures a Lender. The zero value works.
type Options struct {
	// StateDir holds the records, in its folder "loans". Every process that lends
	// this node's NICs must use the same one. Empty means DefaultStateDir.
	StateDir string
	// Host says which namespace the NICs belong to and what is protected there.
	Host nic.Options
	// ReturnWait bounds how long a return waits for a NIC that the kernel is
	// sending home, or for carrier. Zero means 3 seconds, and negative not at all.
	ReturnWait time.Duration
	// Logger hears of repairs and of what a return left out. Nil is silent.
	Logger *slog.Logger
}

// Lender lends NICs. It holds nothing open between calls, and is safe for
// concurrent use, as are any number of Lenders in any number of processes.
type Lender struct {
	host  nic.Options
	store *ipstate.Store
	wait  time.Duration
	log   *slog.Logger
}

// New returns a Lender. It touches neither the network nor the disk.
func New(opts Options) (*Lender, error) {
	dir, err := filepath.Abs(cmp.Or(opts.StateDir, DefaultStateDir))
	if err != nil {
		return nil, fmt.Errorf("state directory: %w", err)
	}
	opts.Host.ProtectedAddresses = slices.Clone(opts.Host.ProtectedAddresses)
	return &Lender{
		host:  opts.Host,
		store: ipstate.NewStore(filepath.Join(dir, "loans")),
		wait:  cmp.Or(opts.ReturnWait, defaultReturnWait),
		log:   cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
	}, nil
}

// Loans lists every loan and reservation, sorted by ID. It takes no lock. A
// record that cannot be read is listed with PhaseDamaged.
func (l *Lender) Loans(context.Context) ([]Loan, error) {
	records, err := l.records()
	loans := make([]Loan, len(records))
	for i, r := range records {
		loans[i] = r.Loan
	}
	slices.SortFunc(loans, func(a, b Loan) int { return strings.Compare(a.ID, b.ID) })
	return loans, err
}

// Forget drops the record with the given Loan.ID, even a damaged one, and restores
// nothing. What the record held is lost: this is for a NIC that was mended by
// hand or taken out for good. The error matches ErrNoLoan if there is no record.
func (l *Lender) Forget(ctx context.Context, id string) error {
	unlock, err := l.store.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	r, err := l.read(id)
	if err != nil {
		return err
	} else if r == nil {
		return fmt.Errorf("forget %s: %w", id, ErrNoLoan)
	}
	if c, err := l.begin(); err == nil {
		defer c.end()
		if err := c.abandonCapture(ctx, r); err != nil {
			c.log.Warn("the host's routes may still count on the NIC's addresses", "nic", id, "error", err)
		}
		if link, err := c.home.nl.LinkByName(r.Link.Tag); err == nil {
			_ = c.home.nl.DeleteAltName(link.Index, r.Link.Tag) // it only looks untidy
		}
	}
	return l.store.Remove(id)
}

// Ready reports why no loan could be recorded now, or nil.
func (l *Lender) Ready(ctx context.Context) error {
	unlock, err := l.store.Lock(ctx, probeKey)
	if err == nil {
		defer unlock()
		if err = l.store.Write(ipstate.Record{Key: probeKey}); err == nil {
			err = l.store.Remove(probeKey)
		}
	}
	if err != nil {
		return fmt.Errorf("loans cannot be recorded: %w", err)
	}
	return nil
}

// probeKey is no NIC's ID, as it has a space.
const probeKey = "write probe"
