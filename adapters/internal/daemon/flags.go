package daemon

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/niclend/niclend/adapters/internal/owners"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// flags are those of every daemon.
type flags struct {
	stateDir, cordonDir, sysfs string
	nodeIP                     string
	protected                  []netip.Addr
	owners                     owners.Options
	level                      slog.Level
	logFormat                  string
	listen                     string
	probe, probeSocket         string
	version                    bool
}

func (f *flags) register(set *flag.FlagSet) {
	set.StringVar(&f.stateDir, "state-dir", netnsmove.DefaultStateDir, "`directory` of loan records, shared by all niclend programs on the node")
	set.StringVar(&f.cordonDir, "cordon-dir", netnsmove.DefaultCordonDir, "`directory` of cordons, likewise shared")
	set.StringVar(&f.sysfs, "sysfs", "/sys", "`directory` where the host's sysfs is mounted")
	set.StringVar(&f.nodeIP, "node-ip", os.Getenv("NODE_IP"), "the node's `addresses`, whose NICs are never lent; also from $NODE_IP")
	set.Func("protected-address", "never lend the NICs that have these `addresses`; may be repeated", f.protect)
	f.owners.Register(set)
	set.TextVar(&f.level, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	set.StringVar(&f.logFormat, "log-format", "text", "`format` of the log: text or json")
	set.StringVar(&f.listen, "listen", "", "serve /metrics, /healthz and /readyz at this `host:port`, as soon as it is free")
	set.StringVar(&f.probeSocket, "probe-socket", "", "serve the same at this Unix socket, a `path` that is this instance's alone")
	set.StringVar(&f.probe, "probe", "", "ask the instance at --probe-socket for an `endpoint`, healthz or readyz, and exit")
	set.BoolVar(&f.version, "version", false, "print the version and exit")
}

func (f *flags) parse(set *flag.FlagSet, args []string) error {
	if err := set.Parse(args); err != nil {
		return err
	}
	if err := f.protect(f.nodeIP); err != nil {
		return fmt.Errorf("--node-ip: %w", err)
	}
	if _, _, err := net.SplitHostPort(f.listen); f.listen != "" && err != nil {
		return fmt.Errorf("--listen %q: want host:port or :port", f.listen)
	}
	switch {
	case set.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", set.Arg(0))
	case f.logFormat != "text" && f.logFormat != "json":
		return fmt.Errorf("--log-format %q: want text or json", f.logFormat)
	case f.probe != "" && f.probe != "healthz" && f.probe != "readyz":
		return fmt.Errorf("--probe %q: want healthz or readyz", f.probe)
	case f.probe != "" && f.probeSocket == "":
		return errors.New("--probe needs --probe-socket")
	}
	return nil
}

// protect takes a comma list, which is how the downward API gives status.hostIPs.
func (f *flags) protect(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return fmt.Errorf("%q is not an IP address", text)
		}
		f.protected = append(f.protected, addr)
	}
	return nil
}

func (f *flags) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: f.level}
	if f.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

func (f *flags) core(log *slog.Logger) netnsmove.Options {
	return f.owners.Apply(netnsmove.Options{
		StateDir:  f.stateDir,
		CordonDir: f.cordonDir,
		Host:      nic.Options{SysfsRoot: f.sysfs, ProtectedAddresses: f.protected},
		Logger:    log,
	})
}
