package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

// stateEnv names the run's directory, and tells the test binary that it is on the node.
const stateEnv = "NICLEND_LAB_STATE"

// Main starts the test binary again on a new node, boots the cluster there, calls run, and returns
// the status for os.Exit. Call it from TestMain.
func Main(run func(*Cluster) int) int {
	var status int
	var err error
	if state := os.Getenv(stateEnv); state == "" {
		err = launch()
	} else {
		var c *Cluster
		if c, err = open(state); err == nil {
			status = run(c)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster lab:", err)
		return 1
	}
	return status
}

// launch is the part of a run that stays on the machine.
func launch() (err error) {
	if os.Geteuid() != 0 {
		return errors.New("must run as root")
	}
	ctx, stop := labenv.SignalContext()
	defer stop()
	state, err := labenv.NewState(ctx, "cluster", removeCgroups)
	if err != nil {
		return err
	}
	defer func() { err = state.Finish(err) }()

	labs, labsErr := labenv.LabsDir()
	self, selfErr := os.Executable()
	if err := errors.Join(labsErr, selfErr, visibleOnNode(labs, self, state.Dir)); err != nil {
		return err
	}
	if err := install(ctx, state.Dir); err != nil {
		return err
	}
	if err := makeCgroups(state.Dir); err != nil {
		return err
	}

	args := os.Args[1:]
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-test.v") }) {
		args = append([]string{"-test.v"}, args...) // or skips would not show
	}
	verdict := &labenv.Verdict{Out: os.Stdout}
	node := exec.CommandContext(ctx, "bash", append([]string{filepath.Join(labs, "cluster/scripts/node.sh"), state.Dir, self}, args...)...)
	node.Env = nodeEnv(state.Dir)
	node.Stdout, node.Stderr = verdict, os.Stderr
	// The death of PID 1 ends every process on the node, and its mounts and links go with them.
	node.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
		Setsid:     true,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	if err := node.Run(); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return verdict.Err()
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

// nodeEnv leaves out the machine's proxies and cluster settings, and keeps what lets tests run go and make.
func nodeEnv(state string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return !slices.ContainsFunc([]string{"HOME=", "TMPDIR=", "XDG_CACHE_HOME=", "GO", "CGO_", "NICLEND_"},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	return append(env,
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
