package namespace

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Search finds the namespace id through whatever holds it. The error matches
// ErrGone if it is dead, or held only by a socket or out of this process's view.
func Search(id ID) (found *Handle, err error) {
	err = Each(func(h *Handle) error {
		if h.inode != id.Inode {
			return nil
		}
		if found, err = openAs(h.Path(), id); err != nil {
			return err
		}
		return fs.SkipAll
	})
	if err == nil && found == nil {
		return nil, ErrGone
	}
	return found, err
}

// Each calls visit once for each namespace that a mount, process, thread or
// descriptor in this process's view holds. The handle is open for that call only.
// An error from visit ends the walk, and is returned unless it is fs.SkipAll.
func Each(visit func(*Handle) error) error {
	return walk(visit, func(uint64) bool { return true })
}

// EachNear is like Each, but much quicker on a busy node: it looks at the mounts,
// threads and descriptors only of the processes in the namespace pod.
func EachNear(pod ID, visit func(*Handle) error) error {
	return walk(visit, func(inode uint64) bool { return inode == pod.Inode })
}

// walk looks at the cheap kinds of reference first. inspect picks the processes
// to look into, by the inode of their namespace.
func walk(visit func(*Handle) error, inspect func(uint64) bool) error {
	w := walker{visit: visit, seen: map[uint64]bool{}, seenMounts: map[string]bool{}}
	w.mounts("/proc/self")
	var chosen []string
	for _, process := range w.numbered("/proc") {
		if inode, ok := w.link(process + "/ns/net"); ok && inspect(inode) {
			chosen = append(chosen, process)
			w.mounts(process)
		}
	}
	for _, process := range chosen {
		for _, thread := range w.numbered(process + "/task") {
			w.link(thread + "/ns/net")
		}
		for _, fd := range w.numbered(process + "/fd") {
			w.link(fd)
		}
	}
	if errors.Is(w.err, fs.SkipAll) {
		return nil
	}
	return w.err
}

// walker follows references to namespaces in /proc. Once err is set it does nothing.
type walker struct {
	visit      func(*Handle) error
	seen       map[uint64]bool
	seenMounts map[string]bool
	err        error
}

// ok reports whether a call succeeded. Processes end, and some may not be looked
// at, so most errors only skip a reference. A shortage leaves the walk incomplete.
func (w *walker) ok(err error) bool {
	if w.err == nil && IsShortage(err) {
		w.err = err
	}
	return err == nil && w.err == nil
}

// IsShortage reports whether err says that this process ran out of descriptors or
// memory, and so says nothing about what it asked for.
func IsShortage(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

func (w *walker) found(inode uint64, path string) {
	if w.seen[inode] || w.err != nil {
		return
	}
	h, err := Open(path)
	if !w.ok(err) {
		return
	}
	defer h.Close()
	// By now the path may lead to another namespace, so it is the open one that counts.
	if !w.seen[h.inode] {
		w.seen[h.inode] = true
		w.err = w.visit(h)
	}
}

// link follows a symbolic link of /proc that may lead to a namespace.
func (w *walker) link(path string) (inode uint64, ok bool) {
	target, err := os.Readlink(path)
	if !w.ok(err) {
		return 0, false
	}
	// A descriptor opened through a bind mount shows the mount's path, or "/".
	if inode, ok = parseInode(target); !ok && strings.HasPrefix(target, "/") {
		inode, ok = statInode(path)
	}
	if ok {
		w.found(inode, path)
	}
	return inode, ok
}

func (w *walker) mounts(process string) {
	id, err := os.Readlink(process + "/ns/mnt")
	if !w.ok(err) || w.seenMounts[id] {
		return
	}
	table, err := os.ReadFile(process + "/mountinfo")
	w.seenMounts[id] = w.ok(err)
	for line := range strings.Lines(string(table)) {
		const root, mountPoint = 3, 4
		if fields := strings.SplitN(line, " ", mountPoint+2); len(fields) > mountPoint {
			if inode, ok := parseInode(fields[root]); ok {
				w.found(inode, process+"/root"+fields[mountPoint])
			}
		}
	}
}

// numbered lists the entries of dir that are named by a number.
func (w *walker) numbered(dir string) (paths []string) {
	entries, err := os.ReadDir(dir)
	if !w.ok(err) {
		return nil
	}
	for _, e := range entries {
		if c := e.Name()[0]; c >= '0' && c <= '9' {
			paths = append(paths, dir+"/"+e.Name())
		}
	}
	return paths
}

func parseInode(s string) (uint64, bool) {
	digits, ok := strings.CutPrefix(s, "net:[")
	if !ok {
		return 0, false
	}
	inode, err := strconv.ParseUint(strings.TrimSuffix(digits, "]"), 10, 64)
	return inode, err == nil
}

// statInode returns the inode of path if it is on nsfs. It asks for cached
// attributes only, so that a dead network file system cannot block it.
func statInode(path string) (uint64, bool) {
	var st, own unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st) != nil || st.Dev_major != 0 {
		return 0, false
	}
	err := unix.Statx(unix.AT_FDCWD, threadPath, 0, unix.STATX_INO, &own)
	return st.Ino, err == nil && st.Dev_minor == own.Dev_minor
}
