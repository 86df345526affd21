package nri

import (
	"errors"
	"syscall"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
)

// It is not parallel, since the limit is the whole process's.
func TestNodeAddressesWithoutDescriptors(t *testing.T) {
	restore := netlab.LeaveDescriptors(t, 0)
	_, err := nodeAddresses([]string{"192.0.2.2"})
	restore()
	if !errors.Is(err, syscall.EMFILE) {
		t.Errorf("got %v, want the lack of descriptors", err)
	}
}
