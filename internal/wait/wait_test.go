package wait_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/niclend/niclend/internal/wait"
)

func TestUntil(t *testing.T) {
	for _, c := range []struct {
		limit   time.Duration
		needed  int
		want    bool
		triedAt string
	}{
		{time.Hour, 5, true, "[0s 4s 10s 19s 29s]"},
		{11 * time.Second, 5, false, "[0s 4s 10s]"},
		{0, 1, true, "[0s]"},
		{0, 2, false, "[0s]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.limit)
			defer cancel()
			var tries []time.Duration
			start := time.Now()
			got := wait.Until(ctx, 4*time.Second, 10*time.Second, func() bool {
				tries = append(tries, time.Since(start))
				return len(tries) == c.needed
			})
			if got != c.want || fmt.Sprint(tries) != c.triedAt {
				t.Errorf("%+v: got %t after tries at %v", c, got, tries)
			}
		})
	}
}
