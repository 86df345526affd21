// Package dhcplab runs a real DHCP server, and the daemon of CNI's dhcp plugin, until a test ends.
package dhcplab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
)

// Server is a running dnsmasq.
type Server struct{ log string }

// Serve starts the program dnsmasq on a port of the switch, to lease addresses from
// first to last. It asks clients to renew after three seconds.
func Serve(t *testing.T, dnsmasq string, ns *netlab.NS, port, first, last string, flags ...string) Server {
	t.Helper()
	s := Server{log: filepath.Join(t.TempDir(), "log")}
	start(t, ns, s.log, dnsmasq, append(flags, "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--leasefile-ro",
		"--bind-interfaces", "--interface="+port, "--dhcp-range="+first+","+last+",2m", "--dhcp-option=option:T1,3")...)
	s.Await(t, "IP range", 1)
	return s
}

// Count returns how often the server has logged some text, such as DHCPRELEASE.
func (s Server) Count(text string) int {
	log, _ := os.ReadFile(s.log)
	return strings.Count(string(log), text)
}

// Await waits until Count is at least n.
func (s Server) Await(t *testing.T, text string, n int) {
	t.Helper()
	netlab.Eventually(t, func() error {
		if s.Count(text) >= n {
			return nil
		}
		log, err := os.ReadFile(s.log)
		return errors.Join(fmt.Errorf("want %d of %s in:\n%s", n, text, log), err)
	})
}

// StartDaemon starts the daemon of the dhcp plugin in a directory, and returns its socket.
func StartDaemon(t *testing.T, plugins string, host *netlab.NS) (socket string) {
	t.Helper()
	dir, err := os.MkdirTemp("/run", "dhcp") // short enough for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket = filepath.Join(dir, "socket")
	start(t, host, filepath.Join(dir, "log"), filepath.Join(plugins, "dhcp"), "daemon", "-socketpath", socket, "-timeout", "1s", "-resendmax", "1s")
	netlab.Eventually(t, func() error { _, err := os.Stat(socket); return err })
	return socket
}

func start(t *testing.T, ns *netlab.NS, log, program string, args ...string) {
	t.Helper()
	file, err := os.Create(log)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	cmd := ns.Command(program, args...)
	cmd.Stdout, cmd.Stderr = file, file
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if text, _ := os.ReadFile(log); t.Failed() {
			t.Logf("%s:\n%s", filepath.Base(program), text)
		}
	})
}
