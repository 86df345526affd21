package statedir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/wait"
)

// Patience is how long a call should wait for a lock. The holder may have been
// stopped, and must not hang every pod on the node.
const Patience = 20 * time.Second

// Lock names an exclusive lock among all goroutines and processes. It ends when
// it is released, or with its process.
type Lock struct {
	path   string
	kind   lockKind
	offset int64
}

type lockKind int

const (
	wholeFile lockKind = iota // flock(2) on a file
	directory                 // flock(2) on a directory
	oneByte                   // F_OFD_SETLK on one byte of a file
)

// FileLock is the lock on a file, which is created if need be. Its holder may remove the file.
func FileLock(path string) Lock { return Lock{path: path, kind: wholeFile} }

// DirLock is the lock on a directory, which is created if need be.
func DirLock(path string) Lock { return Lock{path: path, kind: directory} }

// ByteLock is the lock on one byte of a file that stays empty. One such file
// serves any number of records, and leaves nothing to clean up.
func ByteLock(path string, offset int64) Lock { return Lock{path: path, kind: oneByte, offset: offset} }

// Acquire waits for the lock until ctx ends, and the error then matches ctx's.
// After a deadline it names the holder. A lock that is free is taken even if ctx
// has ended, so a cancelled context tries the lock without waiting.
func (l Lock) Acquire(ctx context.Context) (release func(), _ error) {
	for {
		file, err := l.open()
		if err != nil {
			return nil, err
		}
		release := func() {
			// A child between fork and exec shares the lock, so closing is not enough.
			_ = l.set(file, unix.F_UNLCK, unix.LOCK_UN)
			_ = file.Close()
		}
		err = l.await(ctx, file)
		var st unix.Stat_t
		if err == nil {
			err = unix.Fstat(int(file.Fd()), &st)
		}
		if err != nil {
			release()
			return nil, fmt.Errorf("lock %s: %w", l.path, err)
		}
		if st.Nlink > 0 {
			return release, nil
		}
		release() // The last holder removed the file, so the lock is on a new one.
	}
}

func (l Lock) open() (*os.File, error) {
	// flock needs no write access, so a NIC can be returned when the disk takes no writes.
	dir, flags := filepath.Dir(l.path), os.O_RDONLY|os.O_CREATE
	switch l.kind {
	case directory:
		dir, flags = l.path, os.O_RDONLY|unix.O_DIRECTORY
	case oneByte:
		flags = os.O_RDWR | os.O_CREATE
	}
	return inDir(dir, 0o700, func() (*os.File, error) { return os.OpenFile(l.path, flags, 0o600) })
}

// await polls, because the kernel's own wait cannot be cancelled.
func (l Lock) await(ctx context.Context, file *os.File) (err error) {
	decided := wait.Until(ctx, 500*time.Microsecond, 40*time.Millisecond, func() bool {
		err = l.set(file, unix.F_WRLCK, unix.LOCK_EX)
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case decided:
		return err
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("it is held by %s: %w", l.holder(file), ctx.Err())
	}
	return ctx.Err()
}

// set applies one of two equal operations, as the kind of lock requires.
func (l Lock) set(file *os.File, forByte int16, forFile int) error {
	if l.kind == oneByte {
		return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: forByte, Start: l.offset, Len: 1})
	}
	return unix.Flock(int(file.Fd()), forFile|unix.LOCK_NB)
}
