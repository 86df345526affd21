package cni

import (
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxLogSize is where a log file is renamed to NAME.1 and started again.
const maxLogSize = 10 << 20

// openLog logs every call to the file at path or, without one, only warnings to
// stderr. A file that cannot be opened does not fail the call.
func openLog(path string, stderr io.Writer) (*slog.Logger, func()) {
	log := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if path == "" {
		return log, func() {}
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() > maxLogSize {
		_ = os.Rename(path, path+".1")
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	// Without O_NONBLOCK, opening a FIFO would hang every pod's start.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		log.Warn("cannot use niclend.logFile", "error", err)
		return log, func() {}
	}
	return slog.New(slog.NewTextHandler(file, nil)), func() { _ = file.Close() }
}
