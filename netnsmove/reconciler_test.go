package netnsmove_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestReconciler(t *testing.T) {
	rig := netlab.NewRig(t)
	rig.NIC("nic0", "192.0.2.10/24", "")
	pod := rig.Pod()
	host := oracle.Remember(t, rig.Host.Path)
	dir := t.TempDir()
	var log strings.Builder
	lender, err := netnsmove.New(netnsmove.Options{StateDir: dir, Logger: slog.New(slog.NewTextHandler(&log, nil)), Host: nic.Options{Netns: rig.Host.Path}})
	if err == nil {
		_, err = lender.Lend(t.Context(), netnsmove.Request{Device: nic.Selector{Name: "nic0"}, Netns: pod.Path, Owner: netnsmove.Owner{ID: "pod"}})
	}
	damaged := filepath.Join(dir, "loans", "nic9.json")
	if err == nil {
		err = os.WriteFile(damaged, []byte("{"), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}

	// Only nudges can start the rounds after the first. The owner dies before the third.
	var repaired []int
	round := 1
	nudge := make(chan struct{}, 1)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	netnsmove.Reconciler{
		Lender: lender, Interval: time.Hour, Wake: nudge,
		Alive: func(netnsmove.Loan) bool { return round < 3 },
		AfterRound: func(ended []netnsmove.Loan, err error) {
			for range ended {
				repaired = append(repaired, round)
			}
			if (err != nil) != (round <= 4) {
				t.Errorf("round %d: %v", round, err)
			}
			if round++; round == 5 {
				_ = os.Remove(damaged)
			} else if round == 6 {
				cancel()
				return
			}
			nudge <- struct{}{}
		},
	}.Run(ctx)

	if round != 6 || len(repaired) != 1 || repaired[0] != 3 {
		t.Errorf("%d rounds, with repairs in %v", round-1, repaired)
	}
	for _, message := range []string{"cannot reconcile", "problem is gone", "returned an abandoned NIC"} {
		if strings.Count(log.String(), message) != 1 {
			t.Errorf("want %q once in:\n%s", message, &log)
		}
	}
	host.Expect(t)
}
