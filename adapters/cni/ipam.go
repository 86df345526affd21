package cni

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/internal/wait"
	"github.com/niclend/niclend/netnsmove"
)

var errNoIPAM = errors.New("no such plugin")

func (n *netConf) ipamType() string {
	if n.IPAM == nil {
		return ""
	}
	return strings.TrimSpace(n.IPAM.Type)
}

// delegate runs the IPAM plugin, if there is one, and returns its output.
func (c *call) delegate(ctx context.Context, command string) ([]byte, error) {
	name := c.conf.ipamType()
	if name == "" {
		return nil, nil
	}
	path, err := findPlugin(name, c.env.get(envPath))
	if err != nil {
		return nil, fmt.Errorf("find IPAM plugin: %w", err)
	}
	// Delegating to the type that is running would never end.
	if path == "" || name == c.conf.Type {
		return nil, invalidf("ipam.type %.80q: %w for addresses in %s %q", name, errNoIPAM, envPath, c.env.get(envPath))
	}
	// The binary is busy while an installer copies over it.
	installing, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var out []byte
	wait.Until(installing, 20*time.Millisecond, 100*time.Millisecond, func() bool {
		out, err = c.execute(ctx, path, command)
		return !errors.Is(err, unix.ETXTBSY)
	})
	if err == nil {
		return out, nil
	}
	var reported types.Error
	if json.Unmarshal(out, &reported) == nil && reported.Msg != "" {
		err = &reported
	}
	return nil, failf(cmp.Or(reported.Code, types.ErrInternal), "IPAM plugin %s: %s: %w", name, command, err)
}

func (c *call) execute(ctx context.Context, path, command string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, path)
	cmd.Env = append(slices.Clone(c.env), envCommand+"="+command)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(c.stdin), c.stderr
	cmd.WaitDelay = 5 * time.Second
	// An orphan could take an address after the runtime's DEL has released none.
	// The signal follows the thread that forks, so that has to stay.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var out output
	cmd.Stdout = &out
	err := cmd.Run()
	if len(out) > jsonconf.MaxSize {
		return nil, fmt.Errorf("read its answer: %w", jsonconf.ErrTooLarge)
	}
	return out, err
}

// output collects what a plugin prints. Past the limit it fails, which closes the plugin's pipe.
type output []byte

func (o *output) Write(p []byte) (int, error) {
	*o = append(*o, p...)
	if len(*o) > jsonconf.MaxSize {
		return len(p), jsonconf.ErrTooLarge
	}
	return len(p), nil
}

// findPlugin returns an empty path if the plugin is in none of the directories.
func findPlugin(name, dirs string) (string, error) {
	if strings.Contains(name, "/") {
		return "", nil
	}
	for _, dir := range filepath.SplitList(dirs) {
		if dir == "" {
			continue
		}
		path := filepath.Join(dir, name)
		switch info, err := os.Stat(path); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ENAMETOOLONG), errors.Is(err, unix.EINVAL):
			// Nothing has this name, or can have it.
		case err != nil:
			return "", err
		case info.Mode().IsRegular():
			return filepath.Abs(path)
		}
	}
	return "", nil
}

// allocate asks the IPAM plugin for addresses. Without one the result is empty.
func (c *call) allocate(ctx context.Context) (*types100.Result, error) {
	out, err := c.delegate(ctx, "ADD")
	if err != nil || c.conf.ipamType() == "" {
		return &types100.Result{}, err
	}
	result, err := parseResult(out)
	if err == nil && len(result.IPs) == 0 {
		err = errors.New("it holds no address")
	}
	if err != nil {
		return nil, failf(types.ErrDecodingFailure, "result of IPAM plugin %s: %w", c.conf.ipamType(), err)
	}
	return result, nil
}

// release gives the attachment's addresses back. A plugin that is not installed
// has failed the ADD, and must not fail the teardown too.
func (c *call) release(ctx context.Context) error {
	_, err := c.delegate(ctx, "DEL")
	if errors.Is(err, errNoIPAM) {
		c.log.Warn("no addresses released", "error", err)
		return nil
	}
	return err
}

// withAllocation adds IPAM's addresses and routes to config.
func withAllocation(config netnsmove.Config, ipam *types100.Result) netnsmove.Config {
	config.Addresses, config.Routes = slices.Clone(config.Addresses), slices.Clone(config.Routes)
	for _, ip := range ipam.IPs {
		config.Addresses = append(config.Addresses, ip.Address.String())
	}
	for _, r := range ipam.Routes {
		route := netnsmove.Route{Destination: r.Dst.String(), Metric: r.Priority, MTU: r.MTU, AdvMSS: r.AdvMSS}
		if r.Table != nil {
			route.Table = *r.Table
		}
		if gateway := gatewayFor(r, ipam.IPs); gateway != nil && !gateway.IsUnspecified() {
			route.Gateway = gateway.String()
		}
		config.Routes = append(config.Routes, route)
	}
	return config
}

// gatewayFor follows the convention that a route with no gateway uses that of
// the first address of its family which has one.
func gatewayFor(r *types.Route, ips []*types100.IPConfig) net.IP {
	if r.GW != nil || r.Scope != nil && *r.Scope >= unix.RT_SCOPE_LINK {
		return r.GW
	}
	for _, ip := range ips {
		if ip.Gateway != nil && (ip.Gateway.To4() == nil) == (r.Dst.IP.To4() == nil) {
			return ip.Gateway
		}
	}
	return nil
}
