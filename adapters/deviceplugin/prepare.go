package deviceplugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/niclend/niclend/nic"
)

// PrepareFunc readies a NIC of a resource, such as "amd.com/nic", for a new
// pod. It must not change device.
type PrepareFunc func(ctx context.Context, resource string, device nic.Device) error

// Command returns a PrepareFunc that runs a program with the NIC's ID as its
// argument, and NICLEND_RESOURCE, NICLEND_INTERFACE, NICLEND_PCI_ADDRESS and
// NICLEND_RDMA_DEVICE in its environment. After limit, it and its children are
// killed. An error has the end of what it printed.
func Command(program string, limit time.Duration) (PrepareFunc, error) {
	if limit <= 0 {
		return nil, fmt.Errorf("prepare command: time limit %v is not positive", limit)
	}
	if _, err := exec.LookPath(program); err != nil {
		return nil, fmt.Errorf("prepare command: %w", err)
	}
	return func(ctx context.Context, resource string, d nic.Device) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		var address, rdma string
		if d.PCI != nil {
			address = d.PCI.Address
		}
		if d.RDMA != nil {
			rdma = d.RDMA.Name
		}
		var output tail
		cmd := exec.CommandContext(ctx, program, d.ID)
		cmd.Env = append(os.Environ(), "NICLEND_RESOURCE="+resource, "NICLEND_INTERFACE="+d.Name,
			"NICLEND_PCI_ADDRESS="+address, "NICLEND_RDMA_DEVICE="+rdma)
		cmd.Stdout, cmd.Stderr = &output, &output
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		cmd.WaitDelay = time.Second // a child left running may hold the output open
		err := cmd.Run()
		if err == nil || errors.Is(err, exec.ErrWaitDelay) {
			return nil
		}
		if ctx.Err() != nil {
			err = fmt.Errorf("%w (its limit is %v)", ctx.Err(), limit)
		}
		return fmt.Errorf("%s: %w; it printed %q", program, err, strings.ToValidUTF8(string(bytes.TrimSpace(output)), ""))
	}, nil
}

// tail keeps as much of the end of some output as suits a pod's event.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const most = 512
	all := append(*t, p...)
	*t = all[max(0, len(all)-most):]
	return len(p), nil
}
