package nic

import (
	"golang.org/x/sys/unix"
)

// driverQueries holds the sockets for asking drivers, each opened on first use.
// A driver need not answer, so failures leave a field empty.
type driverQueries struct {
	ioctl int // the descriptor plus one
}

func (q *driverQueries) close() {
	if q.ioctl != 0 {
		_ = unix.Close(q.ioctl - 1)
	}
}

// driverInfo returns nil if the driver gives none.
func (h *host) driverInfo(name string) *unix.EthtoolDrvinfo {
	if h.driver.ioctl == 0 {
		fd, err := h.ns.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		if err != nil {
			return nil
		}
		h.driver.ioctl = fd + 1
	}
	info, err := unix.IoctlGetEthtoolDrvinfo(h.driver.ioctl-1, name)
	if err != nil {
		return nil
	}
	return info
}

func (h *host) askDriver(d *Device) {
	if d.Kind == KindVirtual {
		return
	}
	if info := h.driverInfo(d.Name); info != nil {
		if version := trim(unix.ByteSliceToString(info.Fw_version[:])); version != "N/A" {
			d.Firmware = version
		}
	}
}
