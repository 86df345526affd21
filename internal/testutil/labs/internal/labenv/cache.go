package labenv

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// CacheDir returns the directory that holds what the labs download and build.
func CacheDir() (string, error) {
	if dir := os.Getenv("NICLEND_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "niclend"), err
}

// Cached returns the cache directory for name and pins, calling fill first if it is not complete.
// It is filled in place, under a lock, because conda prefixes and kernel headers cannot be moved.
func Cached(ctx context.Context, name string, pins []string, fill func(dir string) error) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q", pins))
	dir := filepath.Join(cache, "labs", fmt.Sprintf("%s-%x", name, key[:6]))
	lock, err := Lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()

	stamp := filepath.Join(dir, ".complete")
	if _, err := os.Stat(stamp); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "lab: installing %s\n", dir)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", errors.Join(fmt.Errorf("install %s: %w", name, err), os.RemoveAll(dir))
	}
	return dir, os.WriteFile(stamp, nil, 0o644)
}

// CachedScript is Cached for a directory that a bash script fills. The script, a path in the labs'
// module, gets the directory and args as arguments. Its text, args and the files in inputs are the pins.
func CachedScript(ctx context.Context, name, script string, args []string, inputs ...string) (string, error) {
	labs, err := LabsDir()
	if err != nil {
		return "", err
	}
	pins := append([]string(nil), args...)
	for _, file := range append([]string{script}, inputs...) {
		text, err := os.ReadFile(filepath.Join(labs, file))
		if err != nil {
			return "", err
		}
		pins = append(pins, string(text))
	}
	return Cached(ctx, name, pins, func(dir string) error {
		return Run(ctx, labs, "bash", append([]string{filepath.Join(labs, script), dir}, args...)...)
	})
}

// Lock takes an exclusive lock on the file at path, creating it if needed. Closing the file releases it.
func Lock(ctx context.Context, path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			select {
			case <-time.After(200 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
}
