// Vmexec runs a static test binary in the VM lab's guest. It is made for go test -exec.
package main

import (
	"fmt"
	"os"

	"github.com/niclend/niclend/internal/testutil/labs/vm"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: vmexec TEST-BINARY [FLAG...]")
		os.Exit(2)
	}
	os.Exit(vm.Exec(os.Args[1], os.Args[2:]))
}
