package nic

import (
	"errors"

	"github.com/niclend/niclend/internal/rdma"
)

// RDMAExclusive reports whether the kernel keeps each RDMA device to one network namespace.
// Otherwise every namespace sees them all. A kernel without RDMA gives false and no error.
func RDMAExclusive(opts Options) (bool, error) {
	ns, err := openNetns(opts)
	if err != nil {
		return false, err
	}
	defer ns.Close()
	exclusive, err := rdma.Exclusive(ns)
	if errors.Is(err, rdma.ErrUnsupported) {
		return false, nil
	}
	return exclusive, err
}
