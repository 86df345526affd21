package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// trimOnce keeps the resident set to what the daemon works with. Starting up
// runs the initialisers of every Kubernetes API group and the like, which maps
// most of the program's file and never looks at it again.
func trimOnce(ctx context.Context, ready func(context.Context) error) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // the heap is small and the daemon mostly idle
	}
	for ready(ctx) != nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
	debug.FreeOSMemory()
	unmapProgram()
}

// unmapProgram lets go of the program's read-only pages. They stay in the page
// cache, and come back from there when they are used.
func unmapProgram() {
	program, _ := os.Executable()
	smaps, _ := os.ReadFile("/proc/self/smaps")
	var start, end uintptr
	var readOnly bool
	for line := range strings.Lines(string(smaps)) {
		fields := strings.Fields(line)
		switch {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			readOnly = err == nil && !strings.Contains(fields[1], "w") && fields[len(fields)-1] == program
		// A mapping that was relocated, or has a debugger's breakpoint, has pages that are not the file's.
		case readOnly && fields[0] == "Anonymous:" && fields[1] == "0":
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
