// Package nssysfs shows sysfs as a network namespace sees it. A sysfs mount
// has the links and RDMA devices of the namespace it was made in, whoever reads it.
package nssysfs

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
)

// FS is a read-only mount that is attached nowhere, so it ends with the process.
type FS struct{ fd int }

// Mount makes a mount for ns. It needs CAP_SYS_ADMIN and Linux 5.2.
func Mount(ns *namespace.Handle) (*FS, error) {
	var config int
	// The namespace is fixed at fsopen.
	err := ns.Do(func() (err error) {
		config, err = unix.Fsopen("sysfs", unix.FSOPEN_CLOEXEC)
		return os.NewSyscallError("fsopen sysfs", err)
	})
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, os.NewSyscallError("fsconfig sysfs", err)
	}
	const attrs = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attrs)
	if err != nil {
		return nil, os.NewSyscallError("fsmount sysfs", err)
	}
	return &FS{fd}, nil
}

// Path names the mount's root within this process until Close.
func (fs *FS) Path() string { return "/proc/self/fd/" + strconv.Itoa(fs.fd) }

// Close releases the mount. It must be called once.
func (fs *FS) Close() { _ = unix.Close(fs.fd) }
