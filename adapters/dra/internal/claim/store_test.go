package claim

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func TestClaimLockNamesItsHolder(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	unlock, err := s.lock(ctx, "b")
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	if _, err := s.lock(ctx, "a", "b"); err == nil || !strings.Contains(err.Error(), fmt.Sprint("process ", os.Getpid())) {
		t.Errorf("got %v, want an error that names this process", err)
	}
	unlock, err = s.lock(ctx, "a")
	if err != nil {
		t.Fatalf("the call that failed has kept a lock: %v", err)
	}
	unlock()
}
