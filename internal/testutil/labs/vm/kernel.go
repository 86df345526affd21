package vm

import (
	"cmp"
	"fmt"
	"os"
)

const (
	kernelEnv     = "NICLEND_KERNEL"
	defaultKernel = "6.12"
)

// kernel is one of Debian's kernels.
type kernel struct{ series, suite string }

// chosenKernel returns the kernel that the environment names. labs.mk lists them too.
func chosenKernel() (kernel, error) {
	series := cmp.Or(os.Getenv(kernelEnv), defaultKernel)
	var known []string
	for _, k := range []kernel{
		{"5.10", "bullseye"},
		{"6.1", "bookworm"},
		{"6.12", "bookworm-security"},
		{"7.3", "trixie-backports"},
	} {
		if k.series == series {
			return k, nil
		}
		known = append(known, k.series)
	}
	return kernel{}, fmt.Errorf("the lab has no Linux %s, only %v", series, known)
}
