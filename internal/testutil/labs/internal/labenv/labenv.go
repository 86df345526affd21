// Package labenv holds what the labs share: the source tree, the cache, builds and test verdicts.
package labenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

const labsPath = "internal/testutil/labs"

// RepoDir returns the root of the checkout that holds the working directory.
func RepoDir() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := start; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, labsPath, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("%s is not inside a niclend checkout", start)
}

// LabsDir returns the root of the labs' module.
func LabsDir() (string, error) {
	repo, err := RepoDir()
	return filepath.Join(repo, labsPath), err
}

// SignalContext returns a context that ends with any signal that would end the process, so that a lab can clean up.
func SignalContext() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
}

// Need returns an error that names those of the programs that are not on PATH.
func Need(programs ...string) error {
	var missing []string
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, program)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the lab needs these programs on PATH: %s", strings.Join(missing, ", "))
	}
	return nil
}

// Output runs a build or install step in dir, without cgo, and returns its standard output.
// Cancelling ctx ends the step and its children.
func Output(ctx context.Context, dir, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), nil
}

// Run is Output for a step whose output matters only if it fails.
func Run(ctx context.Context, dir, program string, args ...string) error {
	_, err := Output(ctx, dir, program, args...)
	return err
}

// CachedTools builds packages that tools/go.mod pins, and returns the directory of their binaries.
func CachedTools(ctx context.Context, name, tags string, packages ...string) (string, error) {
	labs, err := LabsDir()
	if err != nil {
		return "", err
	}
	tools := filepath.Join(labs, "tools")
	pins, err := os.ReadFile(filepath.Join(tools, "go.mod"))
	if err != nil {
		return "", err
	}
	return Cached(ctx, name, append([]string{string(pins), tags}, packages...), func(dir string) error {
		build := []string{"build", "-buildvcs=false", "-tags", tags, "-ldflags=-s -w", "-o", dir + "/"}
		return Run(ctx, tools, "go", append(build, packages...)...)
	})
}

// CNIPlugins returns a directory with the upstream CNI plugins that the labs use.
func CNIPlugins(ctx context.Context) (string, error) {
	var packages []string
	for _, plugin := range strings.Fields("ipam/dhcp ipam/host-local ipam/static main/host-device main/loopback main/ptp meta/sbr meta/tuning meta/vrf") {
		packages = append(packages, "github.com/containernetworking/plugins/plugins/"+plugin)
	}
	return CachedTools(ctx, "cni", "", packages...)
}

// Dnsmasq returns a directory with Debian's dnsmasq.
func Dnsmasq(ctx context.Context) (string, error) {
	return CachedScript(ctx, "dnsmasq", "internal/labenv/dnsmasq.sh", nil, "internal/labenv/apt.sh")
}

// BuildMains builds the product's mains into dir, niclend-cni also as amd-host-device. NICLEND_MAINS,
// a list of names separated by commas, narrows them; "none" builds none.
func BuildMains(ctx context.Context, dir string) error {
	repo, err := RepoDir()
	if err != nil {
		return err
	}
	packages := []string{"./adapters/cmd/..."}
	switch only := os.Getenv("NICLEND_MAINS"); only {
	case "none":
		return nil
	case "":
		if _, err := os.Stat(filepath.Join(repo, "adapters/cmd")); errors.Is(err, os.ErrNotExist) {
			return nil
		}
	default:
		packages = nil
		for name := range strings.SplitSeq(only, ",") {
			packages = append(packages, "./adapters/cmd/"+name)
		}
	}
	if err := Run(ctx, repo, "go", append([]string{"build", "-buildvcs=false", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", dir + "/"}, packages...)...); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, "niclend-cni")); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return os.Symlink("niclend-cni", filepath.Join(dir, "amd-host-device"))
}
