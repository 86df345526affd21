package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

// Process is a program that runs on the node and can be stopped and started again.
// It is not safe for concurrent use.
type Process struct {
	// Args and Env, which adds to the node's environment, apply from the next start.
	Args []string
	Env  []string

	cluster *Cluster
	program string
	logPath string
	system  bool
	prepare func() error // called before a start, if not nil
	ready   func() error // polled after a start, if not nil
	cmd     *exec.Cmd
	exited  chan struct{}
	exitErr error // valid once exited is closed
}

// Start starts a program on the node, in RepoDir, and kills it when the test ends.
func (c *Cluster) Start(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	p := c.Command(t, program, args...)
	p.Start(t)
	return p
}

// Command is Start without the start, for a test that sets Env first.
func (c *Cluster) Command(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	log, err := os.CreateTemp(c.logDir(), strings.ReplaceAll(t.Name(), "/", "-")+"."+filepath.Base(program)+".*.log")
	c.must(t, err)
	c.must(t, log.Close())
	p := c.register(&Process{program: program, Args: args, logPath: log.Name()})
	c.cleanup(t, func() {
		p.Kill(t)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.processes = slices.DeleteFunc(c.processes, func(other *Process) bool { return other == p })
	})
	return p
}

// component describes a part of the cluster itself.
func (c *Cluster) component(program string, ready func() error, args ...string) *Process {
	return c.register(&Process{program: program, Args: args, ready: ready, system: true, logPath: filepath.Join(c.logDir(), program+".log")})
}

func (c *Cluster) register(p *Process) *Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.cluster = c
	c.processes = append(c.processes, p)
	return p
}

// Start starts the process unless it runs. For kubelet, containerd and the API server it waits until they serve,
// and for kubelet until it has reported the node's status.
func (p *Process) Start(t testing.TB) {
	t.Helper()
	p.cluster.must(t, p.start())
	p.cluster.must(t, p.waitReady())
}

func (p *Process) start() error {
	if p.Running() {
		return nil
	}
	if p.prepare != nil {
		if err := p.prepare(); err != nil {
			return err
		}
	}
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.program, p.Args...)
	cmd.Dir, cmd.Env = p.cluster.RepoDir, append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		p.exitErr = cmd.Wait()
		close(exited)
	}()
	return nil
}

func (p *Process) waitReady() error {
	if p.ready == nil {
		return nil
	}
	return p.poll(p.program+" to serve", p.ready)
}

// poll is labenv.Poll that gives up when the process ends.
func (p *Process) poll(what string, check func() error) error {
	var ended error
	err := labenv.Poll(what, func() error {
		running, err := p.Running(), check()
		if err == nil || running {
			return err
		}
		ended = errors.Join(fmt.Errorf("waiting for %s: %s is not running", what, p.program), p.exitErr)
		return nil
	})
	return errors.Join(err, ended)
}

// Running reports whether the process has been started and has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the process's ID as of its last start.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, such as SIGSTOP, to the process if it runs.
func (p *Process) Signal(t testing.TB, signal syscall.Signal) {
	t.Helper()
	if !p.Running() {
		return
	}
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		p.cluster.must(t, err)
	}
}

// Stop sends SIGTERM, waits for the process to end, and returns its exit code.
// Stopping a part of the cluster lasts until it is started or the test ends.
func (p *Process) Stop(t testing.TB) int {
	t.Helper()
	return p.end(t, syscall.SIGTERM)
}

// Kill is Stop with SIGKILL.
func (p *Process) Kill(t testing.TB) {
	t.Helper()
	p.end(t, syscall.SIGKILL)
}

// Restart is Stop and Start. Pods outlive a restart of kubelet or containerd.
func (p *Process) Restart(t testing.TB) {
	t.Helper()
	p.Stop(t)
	p.Start(t)
}

func (p *Process) end(t testing.TB, signal syscall.Signal) int {
	t.Helper()
	if p.system {
		p.cluster.cleanup(t, func() { p.Start(t) })
	}
	p.Signal(t, signal)
	return p.WaitExit(t)
}

// WaitExit waits for the process to end and returns its exit code, or -1 if a signal ended it or it never ran.
func (p *Process) WaitExit(t testing.TB) int {
	t.Helper()
	if p.cmd == nil {
		return -1
	}
	select {
	case <-p.exited:
	case <-time.After(labenv.Patience):
		p.cluster.must(t, fmt.Errorf("%s did not end within %v", p.program, labenv.Patience))
	}
	return p.cmd.ProcessState.ExitCode()
}

// Log returns what the process has written to standard output and error, over all its starts.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// WaitLog waits until Log contains text.
func (p *Process) WaitLog(t testing.TB, text string) {
	t.Helper()
	p.cluster.must(t, p.poll(fmt.Sprintf("%q in the log of %s", text, p.program), func() error {
		if !strings.Contains(p.Log(), text) {
			return errors.New("not logged")
		}
		return nil
	}))
}
