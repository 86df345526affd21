package vm

import (
	"cmp"
	"fmt"
	"os"
)

const (
	kernelEnv     = "NICLEND_KERNEL"
	defaultKernel = "6.12"

	// rdmaWord is in the name of each test that needs the stub RDMA device.
	rdmaWord = "RDMA"
)

// kernel is one of Debian's kernels.
type kernel struct {
	series, suite string
	// stubRDMA says that Debian 12 can build a module against its headers.
	stubRDMA bool
}

// chosenKernel returns the kernel that the environment names. labs.mk lists them too.
func chosenKernel() (kernel, error) {
	series := cmp.Or(os.Getenv(kernelEnv), defaultKernel)
	var known []string
	for _, k := range []kernel{
		{"5.10", "bullseye", true},
		{"6.1", "bookworm", true},
		{"6.12", "bookworm-security", true},
		{"7.3", "trixie-backports", false},
	} {
		if k.series == series {
			return k, nil
		}
		known = append(known, k.series)
	}
	return kernel{}, fmt.Errorf("the lab has no Linux %s, only %v", series, known)
}
