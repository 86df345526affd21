package namespace

import (
	"iter"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// OpenAs opens path if it still names the namespace id, and returns nil if not.
func OpenAs(path string, id ID) *Handle {
	h, err := Open(path)
	if err != nil {
		return nil
	}
	if h.inode == id.Inode {
		if got, err := h.ID(); err == nil && got == id {
			return h
		}
	}
	h.Close()
	return nil
}

// OpenAsInit is like OpenAs, with path as process 1 sees it.
func OpenAsInit(path string, id ID) *Handle {
	root, err := unix.Open("/proc/1/root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(root)
	// A plain open would follow a link such as /var/run back into the caller's root.
	fd, err := unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return OpenAs("/proc/self/fd/"+strconv.Itoa(fd), id)
}

// Search finds the namespace id through whatever holds it. It returns nil if
// the namespace is dead, or held only by a socket or out of this process's view.
func Search(id ID) *Handle {
	for inode, path := range holders {
		if inode == id.Inode {
			if h := OpenAs(path, id); h != nil {
				return h
			}
		}
	}
	return nil
}

// All yields each namespace in this process's view once. The loop owns the handles.
func All() iter.Seq[*Handle] {
	return func(yield func(*Handle) bool) {
		seen := map[uint64]bool{}
		for inode, path := range holders {
			if seen[inode] {
				continue
			}
			if h, err := Open(path); err == nil {
				seen[inode] = true
				if !yield(h) {
					return
				}
			}
		}
	}
}

// holders yields the inode and a path of every reference to a network
// namespace that /proc shows, the cheap kinds first: mounts and processes, then
// threads and descriptors.
func holders(yield func(uint64, string) bool) {
	link := func(path string) bool {
		target, _ := os.Readlink(path)
		inode, ok := parseInode(target)
		// A descriptor opened through a bind mount shows the mount's path, or "/".
		if !ok && strings.HasPrefix(target, "/") {
			inode, ok = statInode(path)
		}
		return !ok || yield(inode, path)
	}
	processes := append([]string{"/proc/self"}, numbered("/proc")...)
	seenMounts := map[string]bool{}
	for _, process := range processes {
		if !link(process + "/ns/net") {
			return
		}
		mounts, err := os.Readlink(process + "/ns/mnt")
		if err != nil || seenMounts[mounts] {
			continue
		}
		seenMounts[mounts] = true
		table, _ := os.ReadFile(process + "/mountinfo")
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); len(f) > 4 {
				if inode, ok := parseInode(f[3]); ok && !yield(inode, process+"/root"+f[4]) {
					return
				}
			}
		}
	}
	for _, process := range processes[1:] {
		for _, thread := range numbered(process + "/task") {
			if !link(thread + "/ns/net") {
				return
			}
		}
		for _, fd := range numbered(process + "/fd") {
			if !link(fd) {
				return
			}
		}
	}
}

func parseInode(s string) (uint64, bool) {
	digits, ok := strings.CutPrefix(s, "net:[")
	inode, err := strconv.ParseUint(strings.TrimSuffix(digits, "]"), 10, 64)
	return inode, ok && err == nil
}

// statInode returns the inode of path if it is on nsfs. It asks for cached
// attributes only, so that a dead network file system cannot block it.
func statInode(path string) (uint64, bool) {
	var st, own unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st) != nil || st.Dev_major != 0 ||
		unix.Statx(unix.AT_FDCWD, threadPath, 0, unix.STATX_INO, &own) != nil {
		return 0, false
	}
	return st.Ino, st.Dev_minor == own.Dev_minor
}

// numbered lists the entries of dir that are named by a number.
func numbered(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if c := e.Name()[0]; c >= '0' && c <= '9' {
			paths = append(paths, dir+"/"+e.Name())
		}
	}
	return paths
}
