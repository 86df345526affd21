package netnsmove

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/nic"
)

// WatchNICs calls report with what NICs returns, at once and then whenever that changes.
// A change on the host comes as a kernel event, and another program's loan or a cordon is seen within a
// second. The host hears nothing of links in pods, so those are looked at every interval;
// zero or less means 10 seconds.
//
// report runs on the calling goroutine, and must not change its argument. A look that
// fails is logged and repeated, and reports nothing. WatchNICs returns the context's
// error when that is done, or earlier if the kernel's events cannot be read.
func (l *Lender) WatchNICs(ctx context.Context, interval time.Duration, report func([]NIC)) error {
	if interval <= 0 {
		interval = 10 * time.Second
	}
	ctx, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop(nil)
	events := make(chan struct{}, 1)
	// The list is not used, since it has to be taken between two readings of the records.
	watching.Go(func() { stop(nic.Watch(ctx, l.host, func([]nic.Device) { wait.Nudge(events) })) })

	w := watcher{lender: l, interval: interval}
	ticks := time.NewTicker(min(interval, time.Second))
	defer ticks.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-events:
			w.latest = survey{}
		case <-ticks.C:
			if w.rdmaHasChanged() {
				w.latest = survey{}
			} else if !w.isDue() {
				continue
			}
		}
		if w.look(ctx) {
			report(w.nics)
		}
	}
}

// watcher is the state of one WatchNICs.
type watcher struct {
	lender   *Lender
	interval time.Duration

	looked  time.Time // when the last look began
	latest  survey
	nics    []NIC
	failure string // of the last look
	rdma    string // the names of the RDMA devices
}

// rdmaHasChanged notices a device that comes or goes by itself, which is no event of any link.
func (w *watcher) rdmaHasChanged() bool {
	names, _ := filepath.Glob(filepath.Join(cmp.Or(w.lender.host.SysfsRoot, "/sys"), "class/infiniband/*"))
	before := w.rdma
	w.rdma = strings.Join(names, " ")
	return w.rdma != before
}

func (w *watcher) isDue() bool {
	isLent := func(n NIC) bool { return slices.ContainsFunc(n.Loans, Loan.takesLink) }
	if w.failure != "" || time.Since(w.looked) >= w.interval && slices.ContainsFunc(w.nics, isLent) {
		return true
	}
	// A file's time comes from a clock that lags by up to a tick of the kernel.
	const lag = 50 * time.Millisecond
	return !w.looked.IsZero() && slices.ContainsFunc(w.lender.watched, func(dir string) bool {
		info, err := os.Stat(dir)
		return err == nil && info.ModTime().Add(lag).After(w.looked)
	})
}

// look reports whether the NICs have changed.
func (w *watcher) look(ctx context.Context) bool {
	w.looked = time.Now()
	latest, err := w.lender.survey(ctx, w.latest)
	nics := latest.nics()
	if err == nil {
		err = w.lender.examine(ctx, nics)
	}
	if err != nil {
		if ctx.Err() == nil && err.Error() != w.failure {
			w.lender.log.Warn("cannot list NICs; will keep trying", "error", err)
		}
		w.latest, w.failure = survey{}, err.Error()
		return false
	}
	isNew := !reflect.DeepEqual(nics, w.nics)
	w.latest, w.nics, w.failure = latest, nics, ""
	return isNew
}
