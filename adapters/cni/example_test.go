package cni_test

import (
	"context"
	"os"
	"strings"

	"github.com/niclend/niclend/adapters/cni"
)

// A plugin's main passes os.Environ and os.Stdin, and exits with status 1 on an error.
func ExamplePlugin_Run() {
	plugin := cni.Plugin{
		Environ: []string{"CNI_COMMAND=ADD", "CNI_CONTAINERID=pod", "CNI_IFNAME=net1"},
		Stdin:   strings.NewReader(`{"cniVersion": "1.1.0", "name": "rail", "type": "niclend-cni", "device": "eth1"}`),
		Stdout:  os.Stdout,
	}
	_ = plugin.Run(context.Background())
	// Output: {"cniVersion":"1.1.0","code":4,"msg":"missing environment variables: CNI_NETNS"}
}
