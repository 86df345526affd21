// Package killer crashes a program at a chosen point: it traces the program's
// threads and children, and kills them all just before a system call.
//
//	for n := 1; ; n++ {
//		result, err := killer.Run(cmd, killer.Nth(n, killer.Changes))
//		...
//		if !result.Killed {
//			break
//		}
//	}
//
// It needs Linux 5.6 and no privilege, and is safe in parallel tests.
package killer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/netlab"
)

// Command is a program to run.
type Command struct {
	Path    string
	Args    []string // without the program's name
	Env     []string // nil means the caller's
	Stdin   string
	NetNS   string        // the path of a network namespace; empty means the caller's
	Timeout time.Duration // zero means two minutes
}

// Result tells how a run ended.
type Result struct {
	Killed         bool // false if the program and its children finished first
	Call           Call // the call that was prevented
	ExitCode       int  // -1 after a signal
	Stdout, Stderr string
}

// Run runs cmd and kills it before the first call for which kill is true. kill
// sees each call that may change state, while the calling thread is stopped.
// When Run returns, every traced process is gone.
func Run(cmd Command, kill func(Call) bool) (Result, error) {
	var files []*os.File
	for range 3 {
		fd, err := unix.MemfdCreate(streamName, unix.MFD_CLOEXEC)
		if err != nil {
			return Result{}, fmt.Errorf("memfd_create: %w", err)
		}
		file := os.NewFile(uintptr(fd), streamName)
		defer file.Close()
		files = append(files, file)
	}
	if _, err := files[0].WriteAt([]byte(cmd.Stdin), 0); err != nil {
		return Result{}, err
	}
	t := &tracer{kill: kill, threads: map[int]bool{}}
	var err error
	if cmd.NetNS == "" {
		runtime.LockOSThread() // Only the thread that started a tracee may steer it.
		defer runtime.UnlockOSThread()
		err = t.run(cmd, files)
	} else {
		err = netlab.Enter(cmd.NetNS, func() error { return t.run(cmd, files) })
	}
	stdout, outErr := io.ReadAll(io.NewSectionReader(files[1], 0, 1<<62))
	stderr, errErr := io.ReadAll(io.NewSectionReader(files[2], 0, 1<<62))
	t.result.Stdout, t.result.Stderr = string(stdout), string(stderr)
	if err := errors.Join(err, outErr, errErr); err != nil {
		return t.result, fmt.Errorf("trace %s: %w", cmd.Path, err)
	}
	return t.result, nil
}

// streamName names the files behind the standard streams, which are no state.
const streamName = "killer-stream"

type tracer struct {
	kill   func(Call) bool
	result Result

	mu      sync.Mutex // guards the rest against the timeout
	threads map[int]bool
	dying   bool
	err     error
}

func (t *tracer) run(cmd Command, files []*os.File) error {
	process, err := os.StartProcess(cmd.Path, append([]string{cmd.Path}, cmd.Args...),
		&os.ProcAttr{Env: cmd.Env, Files: files, Sys: &syscall.SysProcAttr{Ptrace: true}})
	if err != nil {
		return err
	}
	root := process.Pid
	_ = process.Release()
	timer := time.AfterFunc(cmp.Or(cmd.Timeout, 2*time.Minute), func() { t.killAll(os.ErrDeadlineExceeded) })
	defer timer.Stop()
	for {
		// Tracees always count as clones, so these flags leave other tests' children alone.
		var status unix.WaitStatus
		tid, err := unix.Wait4(-1, &status, unix.WCLONE|unix.WNOTHREAD, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ECHILD):
			t.mu.Lock()
			defer t.mu.Unlock()
			return t.err
		case err != nil:
			t.killAll(err)
			return err
		case status.Stopped():
			// ESRCH means that the thread died meanwhile, as at another's exit.
			if err := t.stopped(tid, status); err != nil && !errors.Is(err, unix.ESRCH) {
				t.killAll(err)
			}
		default:
			t.forget(tid)
			if tid == root {
				t.result.ExitCode = status.ExitStatus()
			}
		}
	}
}

// stopped deals with a thread's stop, and resumes or kills it.
func (t *tracer) stopped(tid int, status unix.WaitStatus) error {
	t.mu.Lock()
	known, dying := t.threads[tid], t.dying
	t.threads[tid] = true
	t.mu.Unlock()
	signal := status.StopSignal()
	switch {
	case dying:
		return unix.Kill(tid, unix.SIGKILL)
	case !known:
		const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK |
			unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_EXITKILL
		if err := unix.PtraceSetOptions(tid, options); err != nil {
			return err
		}
		if signal == unix.SIGSTOP || signal == unix.SIGTRAP { // sent because tracing began
			signal = 0
		}
	case signal == unix.SIGTRAP|0x80:
		call, ok, err := inspect(tid)
		if err != nil {
			if _, gone := unix.PtraceGetEventMsg(tid); gone != nil {
				return gone
			}
			return err
		}
		if ok && t.kill(call) {
			// The kernel skips the call of a thread that is killed on entering it.
			t.result.Killed, t.result.Call = true, call
			t.killAll(nil)
			return nil
		}
		signal = 0
	case status.TrapCause() > 0:
		if status.TrapCause() == unix.PTRACE_EVENT_EXEC {
			// A thread that calls exec takes its leader's ID, and its own ends unreported.
			if former, err := unix.PtraceGetEventMsg(tid); err == nil && int(former) != tid {
				t.forget(int(former))
			}
		}
		signal = 0
	}
	return unix.PtraceSyscall(tid, int(signal))
}

func (t *tracer) forget(tid int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.threads, tid)
}

// killAll kills the known threads' processes. Newer ones die at their first stop.
func (t *tracer) killAll(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dying, t.err = true, cmp.Or(t.err, cause)
	for tid := range t.threads {
		_ = unix.Kill(tid, unix.SIGKILL)
	}
}
