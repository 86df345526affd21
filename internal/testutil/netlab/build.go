package netlab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// builds holds what Build has made, by package, until Main ends.
var builds struct {
	sync.Mutex
	paths map[string]string
}

// Build compiles a main package without cgo, once for all tests, and returns
// the program's path. pkg is an import path, or a directory such as ".".
// There is no network, so its modules must be in the cache already.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	builds.Lock()
	defer builds.Unlock()
	if path, ok := builds.paths[pkg]; ok {
		return path
	}
	path, err := build(pkg)
	must(t, err)
	if builds.paths == nil {
		builds.paths = map[string]string{}
	}
	builds.paths[pkg] = path
	return path
}

func build(pkg string) (string, error) {
	abs, err := filepath.Abs(pkg)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "netlab-build")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, filepath.Base(abs))
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		_ = os.RemoveAll(dir)
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return path, nil
}

func removeBuilds() {
	builds.Lock()
	defer builds.Unlock()
	for _, path := range builds.paths {
		_ = os.RemoveAll(filepath.Dir(path))
	}
}
