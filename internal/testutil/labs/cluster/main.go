package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

// stateEnv names the run's directory, and tells the test binary that it is on the node.
const stateEnv = "NICLEND_LAB_STATE"

// Main starts the test binary again on new nodes, boots a cluster on each, calls run there, and returns
// the status for os.Exit. Call it from TestMain, with a run that does no more than keep its argument and
// call m.Run: it is called many times, and with nil to list the tests.
func Main(run func(*Cluster) int) int {
	return serve(run, func() error {
		return withFiles(func(ctx context.Context, files string) error {
			nodes, err := shareOut(ctx, files)
			if err != nil {
				return err
			}
			return runNodes(ctx, files, nodes)
		})
	})
}

// serve calls run on a node, and launch anywhere else.
func serve(run func(*Cluster) int, launch func() error) int {
	var status int
	var err error
	flag.Parse()
	switch state := os.Getenv(stateEnv); {
	case testFlag("list") != "":
		status = run(nil)
	case state == "":
		err = launch()
	default:
		var c *Cluster
		if c, err = open(state); err == nil {
			status, err = runShare(func() int { return run(c) })
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster lab:", err)
		return 1
	}
	return status
}

// withFiles installs what the nodes have in common, for as long as run takes.
func withFiles(run func(ctx context.Context, dir string) error) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("must run as root")
	}
	ctx, stop := labenv.SignalContext()
	defer stop()
	shared, err := labenv.NewState(ctx, "cluster-files", nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shared.Finish(nil)) }()

	if err := install(ctx, shared.Dir); err != nil {
		return err
	}
	return run(ctx, shared.Dir)
}

func runNodes(ctx context.Context, files string, nodes int) error {
	labs, labsErr := labenv.LabsDir()
	self, selfErr := os.Executable()
	if err := errors.Join(labsErr, selfErr, visibleOnNode(labs, self, files)); err != nil {
		return err
	}
	command := append([]string{self}, os.Args[1:]...)
	if !slices.ContainsFunc(command, func(arg string) bool { return strings.HasPrefix(arg, "-test.v") }) {
		command = slices.Insert(command, 1, "-test.v") // or skips would not show
	}
	verdict := &labenv.Verdict{Out: os.Stdout}
	errs := make([]error, nodes)
	var turn sync.Mutex
	var group sync.WaitGroup
	for i := range nodes {
		group.Go(func() {
			out := &wholeTests{out: verdict, turn: &turn, hold: nodes > 1}
			errs[i] = errors.Join(runNode(ctx, filepath.Join(labs, "cluster/scripts/node.sh"), files, command, out), out.flush())
		})
	}
	group.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return verdict.Err()
}

func runNode(ctx context.Context, script, shared string, command []string, out io.Writer) (err error) {
	state, err := labenv.NewState(ctx, "cluster", removeCgroups)
	if err != nil {
		return err
	}
	defer func() { err = state.Finish(err) }()
	if err := errors.Join(link(state.Dir, shared, "tools", "bin", "cni", "images"), makeCgroups(state.Dir)); err != nil {
		return err
	}
	node := exec.CommandContext(ctx, "bash", append([]string{script, state.Dir}, command...)...)
	node.Env = append(nodeEnv(state.Dir), queueEnv+"="+filepath.Join(shared, queueDir))
	node.Stdout, node.Stderr = out, os.Stderr
	// The death of PID 1 ends every process on the node, and its mounts and links go with them.
	node.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
		Setsid:     true,
	}
	if isEmulated() { // the guest's first namespace has its NICs
		node.SysProcAttr.Cloneflags &^= syscall.CLONE_NEWNET
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	if err := node.Run(); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return nil
}

func visibleOnNode(paths ...string) error {
	for _, path := range paths {
		for _, hidden := range []string{"/run/", "/var/lib/", "/var/log/"} {
			if strings.HasPrefix(path, hidden) {
				return fmt.Errorf("%s must be outside %s, as the node has its own", path, hidden)
			}
		}
	}
	return nil
}

// inheritedEnv leaves out the machine's proxies and cluster settings, and keeps what lets tests run go and make.
func inheritedEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return !slices.ContainsFunc([]string{"HOME=", "TMPDIR=", "XDG_CACHE_HOME=", "GO", "CGO_", "NICLEND_"},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}

func nodeEnv(state string) []string {
	return append(inheritedEnv(),
		stateEnv+"="+state,
		"NICLEND_LAB_NODE="+NodeName,
		"PATH="+BinDir+":"+filepath.Join(state, "tools")+":"+os.Getenv("PATH"),
		"NETLAB_ISOLATED=1",
		"GOPROXY=off",
		"KUBECONFIG="+Kubeconfig,
		"KUBECACHEDIR="+labDir+"/kubectl",
		"HELM_CACHE_HOME="+labDir+"/helm",
		"HELM_CONFIG_HOME="+labDir+"/helm",
		"HELM_DATA_HOME="+labDir+"/helm")
}
