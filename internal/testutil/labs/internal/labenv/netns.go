package labenv

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
)

// InNetns calls f on a thread in the network namespace at path.
func InNetns(path string, f func() error) error {
	target, err := netns.GetFromPath(path)
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	defer target.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		if err = netns.Set(target); err == nil {
			err = f()
		}
		// A thread that cannot go back stays locked, and so ends with this goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
