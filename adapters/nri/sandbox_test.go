package nri

import (
	"errors"
	"syscall"
	"testing"
)

// It is not parallel, since the limit is the whole process's.
func TestNodeAddressesWithoutDescriptors(t *testing.T) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	lowered := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max})
	_, err := nodeAddresses([]string{"192.0.2.2"})
	if err := errors.Join(lowered, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(err, syscall.EMFILE) {
		t.Errorf("got %v, want the lack of descriptors", err)
	}
}
