//go:build soak

// Package soak lends NICs many thousand times from processes that are killed at
// random. Run it with "make soak".
package soak

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/testutil/labs/internal/usage"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

var (
	seed  = flag.Uint64("seed", 1, "seed of the choices and the kill times")
	total = flag.Int64("loans", 10_000, "loans to complete")
)

const (
	nics      = 64
	workers   = 6 // the first is never killed, so that its memory can be watched
	slots     = 4 // NICs that a worker holds at once
	workerEnv = "SOAK_WORKER"
)

func TestMain(m *testing.M) {
	if os.Getenv(workerEnv) != "" {
		work(os.Args[1], os.Args[2], os.Args[3])
	}
	netlab.Main(m)
}

// work lends and returns until its input closes, and prints a line for each loan.
// Like a restarted driver, it starts with no memory of what it holds.
func work(id, pod, seed string) {
	ctx := context.Background()
	stop, cancel := context.WithCancel(ctx)
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); cancel() }()
	n, _ := strconv.ParseUint(seed, 10, 64)
	random := rand.New(rand.NewPCG(n, 0))
	lender, err := netnsmove.New(netnsmove.Options{})
	for err == nil && stop.Err() == nil {
		owner := netnsmove.Owner{ID: id, Slot: fmt.Sprint("net", random.IntN(slots))}
		if err = lender.Return(ctx, owner); err != nil {
			break
		}
		i := random.IntN(nics)
		var loan netnsmove.Loan
		loan, err = lender.Lend(ctx, netnsmove.Request{
			Device: nic.Selector{Name: fmt.Sprint("nic", i)}, Netns: pod, Owner: owner,
			Config: netnsmove.Config{Name: owner.Slot, MTU: 1300 + i, Ethtool: netnsmove.Ethtool{Features: map[string]bool{"tso": false}}},
		})
		switch {
		case errors.Is(err, netnsmove.ErrBusy):
			err = nil
		case err != nil:
		case len(loan.Interface.Addresses) != 2 || len(loan.Warnings) > 0:
			err = fmt.Errorf("a NIC was captured dirty: %+v", loan)
		default:
			err = lender.Check(ctx, owner)
			fmt.Println(loan.ID)
		}
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func TestLoans(t *testing.T) {
	rig := netlab.NewRigOn(t, netlab.Current(t))
	for i := range nics {
		rig.NIC(fmt.Sprint("nic", i), fmt.Sprintf("198.18.%d.10/24", i), "")
		rig.Host.IP(t, strings.ReplaceAll(`addr add 2001:db8:#::10/64 dev nic#; sysctl ipv4/conf/nic#/arp_announce=2
			route add default via 198.18.#.1 table 10#; rule add from 198.18.#.10 table 10# pref 10#
			route add 2001:db8:f#::/48 via fe80::1 dev nic#; neigh add 198.18.#.77 lladdr 02:00:00:00:00:77 dev nic# nud permanent`, "#", fmt.Sprint(i)))
		if i%4 == 3 { // each four share a multipath route and a nexthop group
			route, group := fmt.Sprintf("route add 198.19.%d.0/24 src 198.18.%[1]d.10", i), ""
			for j := i - 3; j <= i; j++ {
				rig.Host.IP(t, fmt.Sprintf("nexthop add id %d via 198.18.%d.1 dev nic%[2]d", j+1, j))
				route, group = route+fmt.Sprintf(" nexthop via 198.18.%d.1 weight %d", j, j%4+1), group+fmt.Sprint("/", j+1)
			}
			rig.Host.IP(t, fmt.Sprintf("%s; nexthop add id %d group %s; route add 198.19.%[2]d.0/24 nhid %[2]d", route, 100+i, group[1:]))
		}
	}
	before := oracle.Remember(t, rig.Host.Path)
	var (
		done, kills atomic.Int64
		wg          sync.WaitGroup
		samples     []usage.Usage
		pods        []*oracle.Memory
	)
	start := time.Now()
	for w := range workers {
		pod, random := rig.Pod(), rand.New(rand.NewPCG(*seed, uint64(w)))
		pods = append(pods, oracle.Remember(t, pod.Path))
		wg.Go(func() {
			for done.Load() < *total && !t.Failed() {
				cmd := exec.Command("/proc/self/exe", fmt.Sprint("worker", w), pod.Path, fmt.Sprint(random.Uint64()))
				cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"=1"), os.Stderr
				stdin, _ := cmd.StdinPipe()
				stdout, _ := cmd.StdoutPipe()
				if err := cmd.Start(); err != nil {
					t.Error(err)
					return
				}
				if w > 0 {
					time.AfterFunc(time.Duration(random.Int64N(int64(2*time.Second))), func() { _ = cmd.Process.Kill() })
				}
				for lines := bufio.NewScanner(stdout); lines.Scan(); {
					if done.Add(1) >= *total || t.Failed() {
						stdin.Close()
					} else if w == 0 {
						samples = append(samples, usage.Of(cmd.Process.Pid))
					}
				}
				if err := cmd.Wait(); cmd.ProcessState.ExitCode() > 0 {
					t.Errorf("worker %d: %v", w, err)
				} else if err != nil {
					kills.Add(1)
				}
			}
		})
	}
	wg.Wait()
	lender, _ := netnsmove.New(netnsmove.Options{})
	if _, err := lender.Reconcile(t.Context(), func(netnsmove.Loan) bool { return false }); err != nil {
		t.Error(err)
	}
	t.Logf("%d loans and %d kills in %s", done.Load(), kills.Load(), time.Since(start).Round(time.Second))
	usage.ExpectFlat(t, "the worker that was never killed", samples)
	if left, _ := filepath.Glob(netnsmove.DefaultStateDir + "/loans/*.json"); len(left) > 0 {
		t.Errorf("records are left: %v", left)
	}
	for _, ns := range append(pods, before) {
		ns.Expect(t)
	}
}
