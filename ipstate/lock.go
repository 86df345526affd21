package ipstate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/wait"
)

const (
	lockSuffix = ".lock"
	tempSuffix = ".tmp"
)

// Lock waits until the caller alone holds key, among all processes and
// goroutines. The lock ends with unlock, or with the process.
func (s *Store) Lock(ctx context.Context, key string) (unlock func(), _ error) {
	path := s.path(key, lockSuffix)
	for {
		// Read-only, so that a NIC can be returned when the disk no longer takes writes.
		fd, err := s.flock(ctx, path, unix.O_CREAT)
		if err != nil {
			return nil, err
		}
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err == nil && st.Nlink == 0 {
			release(fd) // the last holder removed the file
			continue
		}
		return func() {
			if errors.Is(unix.Access(s.path(key, recordSuffix), unix.F_OK), unix.ENOENT) {
				_ = unix.Unlink(s.path(key, tempSuffix))
				_ = unix.Unlink(path)
			}
			release(fd)
		}, nil
	}
}

// LockShared is like Lock for what several NICs share, such as a multipath
// route. Take it after a key's lock, and do not wait for anything under it.
func (s *Store) LockShared(ctx context.Context) (unlock func(), _ error) {
	fd, err := s.flock(ctx, s.dir, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return func() { release(fd) }, nil
}

// flock polls, because a blocked flock cannot be cancelled.
func (s *Store) flock(ctx context.Context, path string, flags int) (int, error) {
	flags |= unix.O_RDONLY | unix.O_CLOEXEC
	fd, err := unix.Open(path, flags, 0o600)
	if errors.Is(err, unix.ENOENT) {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return 0, err
		}
		fd, err = unix.Open(path, flags, 0o600)
	}
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	for pause := 500 * time.Microsecond; ; pause = min(2*pause, 8*time.Millisecond) {
		if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return fd, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			if wait.For(ctx, pause) {
				continue
			}
			err = ctx.Err()
		}
		_ = unix.Close(fd)
		return 0, fmt.Errorf("lock %s: %w", path, err)
	}
}

// release unlocks before closing, as a child between fork and exec shares the lock.
func release(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	_ = unix.Close(fd)
}
