package vmtest

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/labs/vm"
)

// dropAll loads an XDP program that drops every packet.
func dropAll(t *testing.T) int {
	code := []uint64{1<<32 | 0xb7, 0x95} // r0 = XDP_DROP; exit
	license := []byte("Apache-2.0\x00")
	attr := struct {
		kind, count   uint32
		code, license unsafe.Pointer
	}{unix.BPF_PROG_TYPE_XDP, uint32(len(code)), unsafe.Pointer(&code[0]), unsafe.Pointer(&license[0])}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	if runtime.KeepAlive(&attr); errno != 0 {
		t.Fatal(errno)
	}
	t.Cleanup(func() { unix.Close(int(fd)) })
	return int(fd)
}

func TestPodsXDPProgramIsRemoved(t *testing.T) {
	r := newRig(t, vm.Igb)
	restored := r.remember()
	for _, mode := range []int{unix.XDP_FLAGS_SKB_MODE, unix.XDP_FLAGS_DRV_MODE} {
		r.lend(r.request())
		link, program := &netlink.Device{LinkAttrs: *r.pod.Link(t, "net1")}, dropAll(t)
		must(t, r.pod.Do(func() error { return netlink.LinkSetXdpFdWithFlags(link, program, mode) }))
		r.giveBack()
		restored()
		r.expectTraffic(r.host, "198.18.0.1")
	}
}
