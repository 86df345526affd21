package cli

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/niclend/niclend/netnsmove"
)

// checkManagers says who has each NIC that may be lent, and what a loan will do to it.
func (d *doctor) checkManagers(ctx context.Context) (findings []finding) {
	clients := dhcpClients()
	var free, unknown []string
	var cause error
	for _, n := range d.nics {
		pooled := slices.ContainsFunc(d.pools, func(f poolFile) bool { return offers(f.Config, n) != nil })
		if n.Name == "" || n.isAway() || !pooled && (len(d.pools) > 0 || n.State == "protected") {
			continue
		}
		m, err := d.lender.Management(ctx, n.Device)
		owners := slices.Concat(managerOf(n, m), dhcpClientsOf(n, clients, m), daemonsOf(n, m))
		if findings = append(findings, owners...); err != nil {
			unknown, cause = append(unknown, n.label()), err
		} else if len(owners) == 0 {
			free = append(free, n.label())
		}
	}
	if len(free) > 0 {
		findings = append(findings, found(passed, "", "nothing else manages %s: a return restores it all", strings.Join(free, ", "))...)
	}
	switch {
	case cause != nil:
		return append(findings, found(warning, "Run this as root on the node, or in a pod with hostNetwork, hostPID and SYS_PTRACE.",
			"could not tell whether a network manager or DHCP client has %s: %v", strings.Join(unknown, ", "), cause)...)
	case len(findings) == 0:
		return found(skipped, "", "no NIC can be lent now")
	}
	return findings
}

func managerOf(n listed, m netnsmove.Management) []finding {
	switch {
	case m.Profile != "":
		return found(passed, "", "%s manages %s with %s: a return hands it back, and adds what was set by hand",
			m.Manager, n.label(), m.Profile)
	case m.Manager != "":
		return found(warning,
			"Give it a profile, or add 'unmanaged-devices=interface-name:"+n.Name+"' under [keyfile] in a file in /etc/NetworkManager/conf.d.",
			"%s manages %s without a profile: it may activate one when the NIC returns, in place of what was there", m.Manager, n.label())
	}
	return nil
}

func daemonsOf(n listed, m netnsmove.Management) []finding {
	if len(m.Daemons) == 0 {
		return nil
	}
	return found(passed, "", "a routing daemon (%s) has routes on %s: a pod gets them as they stand, and the daemon puts them back",
		strings.Join(m.Daemons, ", "), n.label())
}

// dhcpClientsOf also warns of a lease that no manager explains, as a client need not name its links.
func dhcpClientsOf(n listed, clients [][]string, m netnsmove.Management) []finding {
	if m.Profile != "" { // any client on it is the manager's, which starts it again
		return nil
	}
	const remedy = "Give the NIC a static address, or let NetworkManager or systemd-networkd run DHCP on it."
	var names []string
	for _, args := range clients {
		if name := filepath.Base(args[0]); slices.Contains(args[1:], n.Name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	switch {
	case len(names) > 0:
		return found(warning, remedy, "%s runs on %s: it ends or stops hearing replies when the NIC is lent, and never renews the lease again", strings.Join(names, " and "), n.label())
	case m.Leased:
		return found(warning, remedy, "%s has a lease from a client such as dhclient or dhcpcd, which may not renew it after a loan", n.label())
	}
	return nil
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
