package vmtest

import (
	"os"
	"testing"

	"github.com/niclend/niclend/internal/testutil/labs/vm"
)

// guest is the virtual machine that the tests run in.
var guest *vm.Guest

func TestMain(m *testing.M) {
	os.Exit(vm.Main(func(g *vm.Guest) int {
		guest = g
		return m.Run()
	}))
}
