package deviceplugin

import (
	"context"
	"time"

	"github.com/niclend/niclend/adapters/internal/prepare"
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
	command := prepare.Command{Program: program, Limit: limit}
	if err := command.Check(); err != nil {
		return nil, err
	}
	return command.Run, nil
}
