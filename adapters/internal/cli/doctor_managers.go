package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/netmanager"
	"github.com/niclend/niclend/ipstate"
)

// checkManagers says who has each NIC that may be lent, and what a loan will do to it.
func (d *doctor) checkManagers(context.Context) (findings []finding) {
	const lookAgain = "Run this as root on the node, or in a pod with hostNetwork, hostPID and SYS_PTRACE."
	node, err := openNode()
	if err == nil {
		err = node.Blindness()
	}
	if err != nil {
		findings = found(warning, lookAgain, "could not tell whether a network manager or DHCP client has a NIC: %v", err)
	}
	clients := dhcpClients()
	var free []string
	for _, n := range d.nics {
		pooled := slices.ContainsFunc(d.pools, func(f poolFile) bool { return offers(f.Config, n) != nil })
		if n.Name == "" || n.State == "lent" || !pooled && (len(d.pools) > 0 || n.State == "protected") {
			continue
		}
		status, statusErr := node.Status(n.Index)
		state, stateErr := capture(n.Name)
		if err := errors.Join(statusErr, stateErr); err != nil {
			findings = append(findings, found(warning, lookAgain, "could not tell who has %s: %v", n.label(), err)...)
			continue
		}
		owners := slices.Concat(managerOf(n, status), dhcpClientsOf(n, clients, status, state), d.daemonsOf(n, state))
		if findings = append(findings, owners...); len(owners) == 0 {
			free = append(free, n.label())
		}
	}
	switch {
	case err == nil && len(free) > 0:
		return append(findings, found(passed, "", "nothing else manages %s: a return restores it all", strings.Join(free, ", "))...)
	case len(findings) == 0:
		return found(skipped, "", "no NIC can be lent now")
	}
	return findings
}

func openNode() (netmanager.Node, error) {
	host, err := namespace.Open("")
	if err != nil {
		return netmanager.Node{}, err
	}
	defer host.Close()
	return netmanager.NodeOf(host)
}

func capture(link string) (*ipstate.State, error) {
	host, err := ipstate.Open("")
	if err != nil {
		return nil, err
	}
	defer host.Close()
	return host.Capture(link)
}

func managerOf(n listed, status netmanager.Status) []finding {
	switch {
	case status.Profile != "":
		return found(passed, "", "%s manages %s with %s: a return hands it back, and adds what was set by hand",
			status.Manager, n.label(), status.Profile)
	case status.Manager != "":
		return found(warning,
			"Give it a profile, or add 'unmanaged-devices=interface-name:"+n.Name+"' under [keyfile] in a file in /etc/NetworkManager/conf.d.",
			"%s manages %s without a profile: it may activate one when the NIC returns, in place of what was there", status.Manager, n.label())
	}
	return nil
}

func (d *doctor) daemonsOf(n listed, state *ipstate.State) []finding {
	state.DaemonProtocols = d.owners.Protocols()
	var protocols []string
	for _, item := range state.Delegated() {
		if !slices.Contains(protocols, item.Owner) {
			protocols = append(protocols, item.Owner)
		}
	}
	if len(protocols) == 0 {
		return nil
	}
	return found(passed, "", "a routing daemon (%s) has routes on %s: a pod gets them as they stand, and the daemon puts them back",
		strings.Join(protocols, ", "), n.label())
}

// dhcpClientsOf also warns of a lease that no manager explains, as a client need not name its links.
func dhcpClientsOf(n listed, clients [][]string, status netmanager.Status, state *ipstate.State) []finding {
	if status.Profile != "" { // any client on it is the manager's, which starts it again
		return nil
	}
	const remedy = "Give the NIC a static address, or let NetworkManager or systemd-networkd run DHCP on it."
	var names []string
	for _, args := range clients {
		if name := filepath.Base(args[0]); slices.Contains(args[1:], n.Name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	isLease := func(a ipstate.Address) bool { return a.Prefix.Addr().Is4() && a.Lifetime != nil }
	switch {
	case len(names) > 0:
		return found(warning, remedy, "%s runs on %s: it ends or stops hearing replies when the NIC is lent, and never renews the lease again", strings.Join(names, " and "), n.label())
	case slices.ContainsFunc(state.Addresses, isLease):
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
