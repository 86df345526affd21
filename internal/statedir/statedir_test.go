package statedir_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/statedir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRecords(t *testing.T) {
	dir := statedir.Dir(filepath.Join(t.TempDir(), "not", "yet"))
	keys := []string{"../x", "0000:41:00.0/p1", "a%2Fb"}
	for _, key := range keys {
		must(t, dir.Write(key, []byte(key), 0o640))
		data, err := dir.Read(key)
		if info, statErr := os.Stat(dir.Path(key)); err != nil || statErr != nil || string(data) != key || info.Mode() != 0o640 {
			t.Errorf("%s: %q, %v, %v", key, data, info, errors.Join(err, statErr))
		}
	}
	must(t, os.WriteFile(string(dir)+"/a%252Fb.tmp", nil, 0o600)) // as a crash leaves it
	if got, err := dir.Keys(); err != nil || !slices.Equal(got, keys) {
		t.Errorf("keys: %q, %v", got, err)
	}
	for _, key := range append(keys, "never written") {
		must(t, dir.Remove(key))
		if _, err := dir.Read(key); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s after its removal: %v", key, err)
		}
	}
	if left, _ := os.ReadDir(string(dir)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestFailedWriteLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(dir+"/file/in the way", 0o700))
	err := statedir.WriteFile(dir+"/file", nil, 0o600)
	if left, _ := os.ReadDir(dir); err == nil || len(left) != 1 {
		t.Errorf("got %v, and the files %v", err, left)
	}
}

func TestWaiterNamesTheHolder(t *testing.T) {
	dir := t.TempDir()
	for name, locks := range map[string][2]statedir.Lock{
		"file":      {statedir.FileLock(dir + "/new/a"), statedir.FileLock(dir + "/new/b")},
		"directory": {statedir.DirLock(dir + "/c"), statedir.DirLock(dir + "/d")},
		"byte":      {statedir.ByteLock(dir+"/e", 1<<61), statedir.ByteLock(dir+"/e", 7)},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			release, err := locks[0].Acquire(ctx)
			must(t, err)
			_, err = locks[0].Acquire(ctx)
			if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), fmt.Sprintf("held by process %d ", os.Getpid())) {
				t.Errorf("waiting for a held lock: %v", err)
			}
			releaseOther, err := locks[1].Acquire(ctx)
			must(t, err)
			releaseOther()
			release()
			release, err = locks[0].Acquire(ctx)
			must(t, err)
			release()
		})
	}
}
