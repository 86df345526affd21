// Command driver is a complete, small network driver that uses only niclend's public
// packages. Copy it to start your own. It is an NRI plugin, and a pod with the annotation
//
//	example.com/nics: "2"
//
// gets two free NICs whose names match -nics, as net1 and net2.
//
// It keeps no state of its own, since the loans are recorded, so it can be killed at any time.
// A driver for real clusters also has to tell the scheduler of its NICs, and to hold back
// containers that start while it is down. Package adapters/dra does both.
package main

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"path"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"

	"github.com/niclend/niclend/netnsmove"
)

func main() {
	offer := flag.String("nics", "rail*", "glob of the interface names to lend")
	socket := flag.String("nri-socket", api.DefaultSocketPath, "the runtime's NRI socket")
	stateDir := flag.String("state-dir", netnsmove.DefaultStateDir, "directory of the node's loan records")
	flag.Parse()
	if err := run(*offer, *socket, *stateDir); err != nil {
		slog.Error("cannot start", "error", err)
		os.Exit(1)
	}
}

// run serves until SIGINT or SIGTERM. NICs stay in their pods.
func run(offer, socket, stateDir string) error {
	if _, err := path.Match(offer, ""); err != nil {
		return err
	}
	// The runtime gives a request two seconds, so no wait may take most of them.
	lender, err := netnsmove.New(netnsmove.Options{StateDir: stateDir, Logger: slog.Default(), ReturnWait: time.Second, OwnerWait: time.Second})
	if err != nil {
		return err
	}
	holder := &netnsmove.Holder{Lender: lender, Manager: name}
	defer holder.Close()
	d := &driver{lender: lender, holder: holder, offer: offer, wake: make(chan struct{}, 1)}
	plugin, err := stub.New(d, stub.WithPluginName(name), stub.WithPluginIdx("20"), stub.WithSocketPath(socket))
	if err != nil {
		return err
	}
	var reconciling sync.WaitGroup
	defer reconciling.Wait()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()

	// This returns the NICs of pods whose stop never came, and finishes what a crash cut short.
	reconciler := netnsmove.Reconciler{Lender: lender, Wake: d.wake, AfterRound: func([]netnsmove.Loan, error) { d.hold(ctx) }}
	reconciling.Go(func() { reconciler.Run(ctx) })

	context.AfterFunc(ctx, plugin.Stop)
	for ctx.Err() == nil { // Run returns when the runtime restarts
		slog.Info("not connected to the runtime", "error", plugin.Run(ctx))
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
	return nil
}
