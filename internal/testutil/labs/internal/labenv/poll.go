package labenv

import (
	"fmt"
	"os"
	"time"
)

// EmulatedEnv is set for a cluster that runs in a guest, where all is many times slower.
const EmulatedEnv = "NICLEND_LAB_EMULATED"

// Patience bounds every wait in the labs. It is long because they run on busy machines.
var Patience, pause = func() (time.Duration, time.Duration) {
	if os.Getenv(EmulatedEnv) != "" {
		return 6 * time.Minute, time.Second
	}
	return 2 * time.Minute, 100 * time.Millisecond
}()

// Poll calls check until it returns nil. After [Patience] it gives up with check's last error.
func Poll(what string, check func() error) error {
	deadline := time.Now().Add(Patience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %v for %s: %w", Patience, what, err)
		}
		time.Sleep(pause)
	}
}
