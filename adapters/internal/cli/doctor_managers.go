package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// checkManagers finds programs that set up a NIC which may be lent. They do so
// again when it comes home, and race with its return.
func (d *doctor) checkManagers(context.Context) (findings []finding) {
	clients := dhcpClients()
	var unread error
	says := func(path string, wanted ...string) bool {
		has, err := hasLine(path, wanted...)
		unread = errors.Join(unread, err)
		return has
	}
	for _, n := range d.nics {
		pooled := slices.ContainsFunc(d.pools, func(f poolFile) bool { return offers(f.Config, n) != nil })
		if n.Name == "" || n.State == "lent" || !pooled && (len(d.pools) > 0 || n.State == "protected") {
			continue
		}
		index := strconv.Itoa(n.Index)
		if says("/run/NetworkManager/devices/"+index, "managed=true") {
			findings = append(findings, found(warning,
				"Add 'unmanaged-devices=interface-name:"+n.Name+"' under [keyfile] in a file in /etc/NetworkManager/conf.d, "+
					"and set the NIC up once at boot.", "NetworkManager manages %s", n.label())...)
		}
		if says("/run/systemd/netif/links/"+index, "ADMIN_STATE=configured", "ADMIN_STATE=configuring") {
			findings = append(findings, found(warning,
				"Set KeepConfiguration=yes under [Network] in its .network file, or Unmanaged=yes under [Link].",
				"systemd-networkd manages %s", n.label())...)
		}
		for _, args := range clients {
			if slices.Contains(args[1:], n.Name) {
				findings = append(findings, found(warning, "Give the NIC a static address: nothing renews a lease during a loan.",
					"%s runs on %s", filepath.Base(args[0]), n.label())...)
			}
		}
	}
	if unread != nil {
		findings = append(findings, found(warning, "Run as root.", "cannot tell whether a NIC is managed: %v", unread)...)
	}
	if len(findings) == 0 {
		return found(passed, "", "NetworkManager, systemd-networkd and DHCP clients leave the NICs alone")
	}
	return findings
}

// hasLine reports whether a file exists and has one of the wanted lines.
func hasLine(path string, wanted ...string) (bool, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.ContainsFunc(strings.Split(string(data), "\n"), func(line string) bool { return slices.Contains(wanted, line) }), err
}

// dhcpClients returns the command lines of running DHCP clients.
func dhcpClients() (clients [][]string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		data, _ := os.ReadFile(path) // The process may have ended.
		// dhcpcd rewrites its command line as "dhcpcd: eth1 [ip4]".
		args := strings.FieldsFunc(string(data), func(r rune) bool { return r == 0 || r == ' ' || r == ':' })
		if len(args) > 0 && slices.Contains([]string{"dhclient", "dhcpcd", "udhcpc"}, filepath.Base(args[0])) {
			clients = append(clients, args)
		}
	}
	return clients
}
