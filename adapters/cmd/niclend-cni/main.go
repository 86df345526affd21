// Command niclend-cni is the CNI plugin that lends a host NIC to a pod. It can
// also be installed as host-device or amd-host-device.
package main

import (
	"context"
	"os"

	"github.com/niclend/niclend/adapters/cni"
)

func main() {
	plugin := cni.Plugin{Environ: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if plugin.Run(context.Background()) != nil {
		os.Exit(1)
	}
}
