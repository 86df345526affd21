package netlab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// CheckLeaks fails the test if it ends with descriptors or goroutines that it
// did not start with, or a thread in another namespace. Call it first, in a
// test that is not parallel. It stops the garbage collector meanwhile, whose
// finalizers would close forgotten files.
func CheckLeaks(t testing.TB) {
	t.Helper()
	percent := debug.SetGCPercent(-1)
	before := holdings()
	t.Cleanup(func() {
		defer debug.SetGCPercent(percent)
		if err := poll(patience, func() error { return leaksSince(before) }); err != nil {
			t.Error(err)
		}
	})
}

func leaksSince(before map[string]string) error {
	var leaks []string
	for key, detail := range holdings() {
		if _, ok := before[key]; !ok {
			leaks = append(leaks, key+detail)
		}
	}
	if len(leaks) == 0 {
		return nil
	}
	slices.Sort(leaks)
	return fmt.Errorf("leaked:\n%s", strings.Join(leaks, "\n"))
}

// holdings maps each thing that could leak to what helps in finding it.
func holdings() map[string]string {
	held := map[string]string{}
	// Listing opens a file, so the runtime's poller has its descriptors by now.
	fds, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range fds {
		if target, err := os.Readlink(fd); err == nil {
			held[fmt.Sprintf("descriptor %s: %s", filepath.Base(fd), target)] = ""
		}
	}
	home, _ := os.Readlink("/proc/self/ns/net")
	held["main thread in "+home] = ""
	threads, _ := filepath.Glob("/proc/self/task/*")
	for _, thread := range threads {
		if ns, err := os.Readlink(thread + "/ns/net"); err == nil && ns != home {
			held[fmt.Sprintf("thread %s in %s", filepath.Base(thread), ns)] = ""
		}
	}
	stacks := make([]byte, 1<<16)
	for runtime.Stack(stacks, true) == len(stacks) {
		stacks = make([]byte, 2*len(stacks))
	}
	all, _, _ := strings.Cut(string(stacks), "\x00")
	for stack := range strings.SplitSeq(all, "\n\n") {
		// os/signal's goroutine starts once and never ends.
		if id, rest, ok := strings.Cut(stack, " ["); ok && !strings.Contains(rest, "os/signal.loop") {
			held[id] = " [" + rest
		}
	}
	return held
}

// LeaveDescriptors lets the process open only about that many more descriptors, until
// restore is called. The test must not be parallel.
func LeaveDescriptors(t testing.TB, more int) (restore func()) {
	t.Helper()
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
	// The limit is on a descriptor's number, and the lowest free one is taken first.
	next, err := syscall.Open("/", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	must(t, errors.Join(err, syscall.Close(next)))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(next + more), Max: usual.Max}))
	return func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual)) }
}
