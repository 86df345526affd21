package killer

import "golang.org/x/sys/unix"

// legacySyscalls are those that newer architectures have only in their *at form.
var legacySyscalls = map[uint64]syscallSpec{
	unix.SYS_OPEN: {"open", openPath}, unix.SYS_CREAT: {"creat", onPath}, unix.SYS_RENAME: {"rename", onPath},
	unix.SYS_UNLINK: {"unlink", onPath}, unix.SYS_MKDIR: {"mkdir", onPath}, unix.SYS_RMDIR: {"rmdir", onPath},
	unix.SYS_LINK: {"link", onPath}, unix.SYS_SYMLINK: {"symlink", onPath}, unix.SYS_CHMOD: {"chmod", onPath},
}
