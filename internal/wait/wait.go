// Package wait pauses between tries, and wakes goroutines that wait for a change.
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

// Until calls done until it reports true, and reports false if ctx ends first.
// The first call is made even if ctx has ended. The pause between two calls
// starts at shortest and grows by half each time, up to longest.
func Until(ctx context.Context, shortest, longest time.Duration, done func() bool) bool {
	for pause := shortest; !done(); pause = min(pause+pause/2, longest) {
		if ctx.Err() != nil || !For(ctx, pause) {
			return false
		}
	}
	return true
}

// Repeat calls try again and again until ctx ends. It pauses as Until does, and
// starts over with the shortest pause after each try that worked.
func Repeat(ctx context.Context, shortest, longest time.Duration, try func() (worked bool)) {
	for Until(ctx, shortest, longest, try) {
		if !For(ctx, shortest) {
			return
		}
	}
}
