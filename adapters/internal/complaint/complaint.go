// Package complaint lets a daemon tell "niclend doctor" why it cannot serve.
package complaint

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/internal/wait"
)

// A complaint is written again and again, so that one from a daemon that was killed runs out.
const renewEvery, lifetime = 5 * time.Second, 30 * time.Second

// Keep makes a complaint in a daemon's name until ctx ends, and then takes it back.
func Keep(ctx context.Context, stateDir, daemon, text string) (err error) {
	path := filepath.Join(stateDir, "complaints", daemon+".txt")
	wait.Until(ctx, renewEvery, renewEvery, func() bool {
		err = statedir.WriteFile(path, []byte(text), 0o644)
		return false
	})
	return errors.Join(err, statedir.RemoveFile(path))
}

// Read returns the complaints that stand, of those that the caller may read.
func Read(stateDir string) (texts []string) {
	dir := filepath.Join(stateDir, "complaints")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		info, err := entry.Info()
		text, _ := jsonconf.ReadFile(filepath.Join(dir, entry.Name()))
		if err == nil && time.Since(info.ModTime()) < lifetime && len(text) > 0 {
			texts = append(texts, string(text))
		}
	}
	return texts
}
