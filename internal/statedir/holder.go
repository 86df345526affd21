package statedir

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// holder names the process that has the lock on file. It reads each process's
// descriptors, since /proc/locks gives no process for a lock on a byte. What it
// cannot read only makes the answer vaguer.
func (l Lock) holder(file *os.File) string {
	const unseen = "a process that this one cannot see"
	locked, err := file.Stat()
	if err != nil {
		return unseen
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fdinfo/*")
	for _, fdinfo := range descriptors {
		info, err := os.ReadFile(fdinfo)
		if err != nil || !l.listedIn(string(info)) {
			continue
		}
		process := filepath.Dir(filepath.Dir(fdinfo))
		if open, err := os.Stat(process + "/fd/" + filepath.Base(fdinfo)); err == nil && os.SameFile(open, locked) {
			name, _ := os.ReadFile(process + "/comm")
			return fmt.Sprintf("process %s (%q)", filepath.Base(process), bytes.TrimSpace(name))
		}
	}
	return unseen
}

// listedIn reports whether a descriptor's fdinfo shows a lock like l. Such a
// line ends with the first and the last byte that the lock covers.
func (l Lock) listedIn(fdinfo string) bool {
	for line := range strings.Lines(fdinfo) {
		fields := strings.Fields(line)
		if len(fields) > 2 && fields[0] == "lock:" && fields[len(fields)-2] == strconv.FormatInt(l.offset, 10) {
			return true
		}
	}
	return false
}
