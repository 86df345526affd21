// Package wait pauses between two tries.
package wait

import (
	"context"
	"time"
)

// For sleeps, and reports false if ctx ends first.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
