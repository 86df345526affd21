package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/internal/wait"
)

// A transaction is the only way in which a loan changes. Each goes through these steps:
//
//	acquire  lock the loans; see lockLoan, and claim.go for a NIC that is to be lent
//	plan     work out the whole change, and change nothing
//	record   write it down, so that any process can undo or finish it
//	apply    change the kernel, under the node's lock
//	wait     for what the kernel does by itself, without the node's lock
//	commit   write the next phase
//
// A loan's lock orders the transactions on that loan. The node's lock covers what NICs
// share: multipath routes, and the last but one path of the default route. Whoever has
// the node's lock never waits for a loan's.
//
// A transaction is used by one goroutine.
type transaction struct {
	lender *Lender
	host   *netns
	// records holds every record as it was read under the node's lock, with this
	// transaction's own changes. Only a transaction that lends reads them all.
	records []*record

	unlockLoans []func()
	unlockNode  func()
}

// A change is one verb's work on one loan.
type change interface {
	// plan returns the record that describes the whole change, still in the phase that it starts from.
	plan(ctx context.Context) (*record, error)
	// apply changes the kernel. It calls lockNode first, unless that is held.
	apply(ctx context.Context) error
	// await is called until it reports that nothing is left to wait for. It must not
	// block, and must give up in bounded time.
	await(ctx context.Context) (done bool, _ error)
}

// begin opens the host, whose namespace is at path.
func (l *Lender) begin(path string) (*transaction, error) {
	handle, err := namespace.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the host's namespace: %w", err)
	}
	defer handle.Close()
	host, err := openNetns(handle, l.host)
	if err != nil {
		return nil, fmt.Errorf("the host's namespace: %w", err)
	}
	return &transaction{lender: l, host: host}, nil
}

func (t *transaction) end() {
	t.releaseAll()
	t.host.close()
}

// lockLoan waits for a loan's lock, and holds it until the transaction ends.
func (t *transaction) lockLoan(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, statedir.Patience)
	defer cancel()
	unlock, err := t.lender.store.Lock(ctx, id)
	if err == nil {
		t.unlockLoans = append(t.unlockLoans, unlock)
	}
	return err
}

// tryLockLoan is lockLoan without the wait.
func (t *transaction) tryLockLoan(ctx context.Context, id string) (locked bool, _ error) {
	over, cancel := context.WithCancel(context.WithoutCancel(ctx))
	cancel() // a lock is tried once, even if the time is up
	err := t.lockLoan(over, id)
	if errors.Is(err, context.Canceled) {
		return false, nil
	}
	return err == nil, err
}

// lockNode waits for the node's lock, and holds it until the next wait.
func (t *transaction) lockNode(ctx context.Context) (err error) {
	if t.unlockNode == nil {
		ctx, cancel := context.WithTimeout(ctx, statedir.Patience)
		defer cancel()
		t.unlockNode, err = t.lender.store.LockShared(ctx)
	}
	return err
}

func (t *transaction) releaseNode() {
	if t.unlockNode != nil {
		t.unlockNode()
		t.unlockNode = nil
	}
}

func (t *transaction) releaseAll() {
	t.releaseNode()
	for _, unlock := range t.unlockLoans {
		unlock()
	}
	t.unlockLoans = nil
}

// run takes changes whose loans are locked from plan to commit. Each is planned
// when those before it have been applied, and they wait together.
//
// It stops at the first error, and says which change that was. The records then
// stay as a crash would leave them, and the caller repairs them in the same way.
func (t *transaction) run(ctx context.Context, v verb, changes ...change) (failed int, err error) {
	defer t.releaseNode()
	records, after := make([]*record, len(changes)), make([]Phase, len(changes))
	for i, c := range changes {
		if records[i], err = c.plan(ctx); err != nil {
			return i, err
		}
		if after[i], err = t.recordIntent(v, records[i]); err != nil {
			return i, err
		}
		if err := c.apply(ctx); err != nil {
			return i, err
		}
	}
	if failed, err := t.wait(ctx, changes); err != nil {
		return failed, err
	}
	for i, r := range records {
		r.enter(after[i])
		if err := t.save(r); err != nil {
			return i, err
		}
	}
	return 0, nil
}

// recordIntent writes a record in the phase that it has while the verb is at work, and returns the phase after that.
func (t *transaction) recordIntent(v verb, r *record) (after Phase, _ error) {
	next, err := transitionOf(v, r.Phase)
	if err != nil {
		return "", err
	}
	r.enter(next.during)
	err = t.save(r)
	if err != nil && v.ends() {
		// A return can do with the record that it has, so a full disk does not keep the NIC away.
		t.lender.log.Warn("cannot note the progress of a return", "nic", r.ID, "error", err)
		return next.after, nil
	}
	return next.after, err
}

// wait polls the changes until all are done or one fails.
func (t *transaction) wait(ctx context.Context, changes []change) (failed int, err error) {
	done := make([]bool, len(changes))
	// Each change decides for itself what the end of ctx means.
	wait.Until(context.WithoutCancel(ctx), 2*time.Millisecond, 50*time.Millisecond, func() bool {
		for i, c := range changes {
			t.releaseNode()
			if !done[i] {
				failed = i
				if done[i], err = c.await(ctx); err != nil {
					break
				}
			}
		}
		t.releaseNode()
		return err != nil || !slices.Contains(done, false)
	})
	return failed, err
}

// save writes a record, or removes that of a NIC which is free.
func (t *transaction) save(r *record) error {
	t.records = slices.DeleteFunc(t.records, func(other *record) bool { return other.ID == r.ID })
	if r.Phase == phaseFree {
		return t.lender.store.Remove(r.ID)
	}
	t.records = append(t.records, r)
	return writeRecord(t.lender.store, r)
}

// sideBySide calls do for each index below n, on its own goroutine and with its own
// transaction on the host at path. So a NIC that waits holds up no other.
func (l *Lender) sideBySide(path string, n int, do func(t *transaction, i int) error) []error {
	errs := make([]error, n)
	// An empty path means the caller's thread, so the namespace is opened here.
	host, err := namespace.Open(path)
	if err != nil {
		return slices.Repeat([]error{fmt.Errorf("the host's namespace: %w", err)}, n)
	}
	defer host.Close()
	const most = 32 // each holds about ten descriptors
	running := make(chan struct{}, most)
	var all sync.WaitGroup
	for i := range n {
		running <- struct{}{}
		all.Go(func() {
			defer func() { <-running }()
			t, err := l.begin(host.Path())
			if err == nil {
				err = do(t, i)
				t.end()
			}
			errs[i] = err
		})
	}
	all.Wait()
	return errs
}
