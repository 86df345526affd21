package labenv

import (
	"fmt"
	"time"
)

// Patience bounds every wait in the labs. It is long because they run on busy machines.
const Patience = 2 * time.Minute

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
		time.Sleep(100 * time.Millisecond)
	}
}
