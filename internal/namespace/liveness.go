package namespace

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrGone means that a pod's namespace is known to have been given up.
var ErrGone = errors.New("the network namespace is gone")

// Reopen is the one answer to whether a pod is still there. It opens the namespace
// id that path once named; with a zero id, any namespace at path will do.
//
// Without an error the namespace is alive. An error that matches ErrGone says
// that it is not. Any other says that this process could not tell.
func Reopen(path string, id ID) (*Handle, error) {
	if path == "" {
		return nil, ErrGone
	}
	h, err := openAs(path, id)
	if !errors.Is(err, ErrGone) {
		return h, err
	}
	if !strings.HasPrefix(path, "/proc/") {
		// A daemon that lacks the host's mount must not take a live pod for dead.
		// EXDEV says that the path is a symbolic link into /proc.
		if h, err = openAsOthers(path, id); !errors.Is(err, unix.EXDEV) {
			return h, err
		}
	}
	if id == (ID{}) {
		return nil, ErrGone
	}
	// A path in /proc was only ever one of many ways to a namespace.
	return Search(id)
}

// openAs opens path if it still names the namespace id.
func openAs(path string, id ID) (*Handle, error) {
	h, err := Open(path)
	if isAbsent(err) {
		return nil, ErrGone
	} else if err != nil || id == (ID{}) {
		return h, err
	}
	found, err := h.ID()
	if err == nil && found != id {
		err = ErrGone
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// openAsOthers is like openAs, with path as process 1 sees it. Where that is a plain file, the
// runtime may have a mount namespace of its own, as on OpenShift, so every other view is tried.
func openAsOthers(path string, id ID) (*Handle, error) {
	h, err := openAsProcess("/proc/1", path, id)
	_, own := os.Stat(path)
	if _, inits := os.Stat("/proc/1/root" + path); !errors.Is(err, ErrGone) || own != nil && inits != nil {
		return h, err
	}
	w, seen := walker{}, map[string]bool{}
	for _, process := range w.numbered("/proc") {
		view, err := os.Readlink(process + "/ns/mnt")
		if !w.ok(err) || seen[view] {
			continue
		}
		seen[view] = true
		if h, err := openAsProcess(process, path, id); w.ok(err) {
			return h, nil
		}
	}
	return nil, cmp.Or(w.err, ErrGone)
}

// openAsProcess is like openAs, with path as another process sees it. A process that may
// not look there has only its own view to go by.
func openAsProcess(process, path string, id ID) (*Handle, error) {
	fd := -1
	root, err := unix.Open(process+"/root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		// A plain open would follow a link such as /var/run back into the caller's root.
		fd, err = unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
		_ = unix.Close(root)
	}
	switch {
	case isAbsent(err), errors.Is(err, fs.ErrPermission), errors.Is(err, unix.ENOSYS):
		return nil, ErrGone
	case err != nil:
		return nil, &os.PathError{Op: "open", Path: process + "/root" + path, Err: err}
	}
	defer unix.Close(fd)
	return openAs("/proc/self/fd/"+strconv.Itoa(fd), id)
}

// isAbsent reports whether err proves that a path names no network namespace.
func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ESRCH) || errors.Is(err, ErrNotNetns)
}
