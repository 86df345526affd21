package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// sandboxed is the name under which the program runs itself.
const sandboxed = "quickstart (sandboxed)"

const advice = `Run it as root (in a container, a privileged one):
    go build -o quickstart ./examples/quickstart && sudo ./quickstart
or allow user namespaces. On Ubuntu, and then on other systems:
    sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    sudo sysctl user.max_user_namespaces=1000 kernel.unprivileged_userns_clone=1`

// inSandbox runs the program again in an empty network namespace, and calls run
// there with a temporary directory.
func inSandbox(run func(dir string) error) error {
	if os.Args[0] == sandboxed && len(os.Args) == 2 {
		err := run(os.Args[1])
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w\n%s", err, advice)
		}
		return err
	}
	dir, err := os.MkdirTemp("", "niclend-quickstart")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{sandboxed, dir}, Stdout: os.Stdout, Stderr: os.Stderr}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot create a network namespace: %w\n%s", err, advice)
	}
	return cmd.Wait()
}
