package nic

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// askDriver adds speed and firmware. A driver need not know them, so a failure
// leaves the field empty. sysfs has the speed too, but only for its own namespace.
func (h *host) askDriver(d *Device) {
	if d.Carrier {
		d.SpeedMbps = h.speed(d.Name)
	}
	if d.Kind == KindVirtual {
		return
	}
	if info := h.driverInfo(d.Name); info != nil {
		if version := trim(unix.ByteSliceToString(info.Fw_version[:])); version != "N/A" {
			d.Firmware = version
		}
	}
}

// driverInfo returns nil if the driver gives none.
func (h *host) driverInfo(name string) *unix.EthtoolDrvinfo {
	info, err := unix.IoctlGetEthtoolDrvinfo(h.ioctl, name)
	if err != nil {
		return nil
	}
	return info
}

func (h *host) speed(name string) int {
	// struct ethtool_cmd
	settings := struct {
		cmd       uint32
		_         [8]byte
		speed     uint16
		_         [14]byte
		speedHigh uint16
		_         [14]byte
	}{cmd: unix.ETHTOOL_GSET}
	// struct ifreq
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&settings)}
	copy(request.name[:unix.IFNAMSIZ-1], name)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(h.ioctl), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	speed := uint32(settings.speedHigh)<<16 | uint32(settings.speed)
	if errno != 0 || speed > math.MaxInt32 || speed == math.MaxUint16 { // unknown is -1, in either width
		return 0
	}
	return int(speed)
}
