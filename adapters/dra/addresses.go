package dra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/niclend/niclend/adapters/internal/ipam"
	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/netnsmove"
)

// network is the CNI network configuration that a class's IPAM plugin gets.
type network struct {
	CNIVersion string          `json:"cniVersion"`
	Name       string          `json:"name"`
	IPAM       json.RawMessage `json:"ipam"`
}

// lease says that an IPAM plugin may hold addresses for a NIC in a sandbox. It is
// written before the plugin's ADD and removed after its DEL, and has all that DEL needs.
type lease struct {
	Claim   string          `json:"claim"`
	Owner   netnsmove.Owner `json:"owner"`
	Pod     kube.Pod        `json:"pod"`
	Netns   string          `json:"netns"`
	IfName  string          `json:"ifName"`
	Network network         `json:"network"`
}

func (l lease) key() string { return l.Owner.ID + "." + l.Owner.Slot }

// leases are kept on the node's disk, apart from the claims' records. A plugin's
// addresses outlast a reboot, which those records do not.
type leases struct {
	dir statedir.Dir
	// cniPath and root say where the plugins are.
	cniPath, root string
}

func (s leases) attachment(l lease) ipam.Attachment {
	config, _ := json.Marshal(l.Network) // it has been decoded from JSON
	return ipam.Attachment{Owner: l.Owner, Plugin: ipam.Plugin{
		Type: ipamType(l.Network.IPAM), Path: s.cniPath, Root: s.root, Config: config,
		Environ: []string{
			"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
			"CNI_PATH=" + s.cniPath, "CNI_CONTAINERID=" + l.Owner.ID, "CNI_NETNS=" + l.Netns, "CNI_IFNAME=" + l.IfName,
			"CNI_ARGS=" + ipam.PodArgs(l.Pod.Namespace, l.Pod.Name, l.Pod.UID),
		},
	}}
}

// assign gives a loan the addresses that it lacks. The caller holds the claim's lock.
func (s leases) assign(ctx context.Context, lender *netnsmove.Lender, l lease, config netnsmove.Config) (netnsmove.Loan, error) {
	// An earlier try may hold addresses that it never put on the link, and host-local gives no second one.
	if old, err := s.read(l.key()); err == nil {
		if err := s.release(ctx, old); err != nil {
			return netnsmove.Loan{}, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return netnsmove.Loan{}, err
	}
	data, err := json.Marshal(l)
	if err == nil {
		err = s.dir.Write(l.key(), data, 0o600)
	}
	if err != nil {
		return netnsmove.Loan{}, err
	}
	loan, _, err := s.attachment(l).Assign(ctx, lender, config, false)
	if errors.Is(err, ipam.ErrNotInstalled) { // so nothing has run
		err = errors.Join(err, s.dir.Remove(l.key()))
	}
	return loan, err
}

func (s leases) release(ctx context.Context, l lease) error {
	if err := s.attachment(l).Release(ctx); err != nil {
		return err
	}
	return s.dir.Remove(l.key())
}

// releaseAround calls giveBack, which ends the owners' loans or reservations, and releases
// their addresses. What it cannot release stays on file for releaseStale, and is in unreleased.
func (s leases) releaseAround(ctx context.Context, lender *netnsmove.Lender, owners []netnsmove.Owner, giveBack func() error) (unreleased, _ error) {
	all, unreleased := s.list()
	all = slices.DeleteFunc(all, func(l lease) bool {
		return !slices.Contains(owners, l.Owner) && !slices.Contains(owners, netnsmove.Owner{ID: l.Claim, Slot: l.Owner.Slot})
	})
	var attachments []ipam.Attachment
	for _, l := range all {
		attachments = append(attachments, s.attachment(l))
	}
	failures, err := ipam.Return(ctx, lender, attachments, giveBack)
	for i, l := range all {
		if failures[i] == nil {
			failures[i] = s.dir.Remove(l.key())
		}
	}
	return errors.Join(append(failures, unreleased)...), err
}

// releaseStale releases the addresses that no pod has, as after a failed DEL, a crash or a reboot.
func (d *Driver) releaseStale(ctx context.Context) error {
	all, err := d.leases.list()
	for _, l := range all {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		err = errors.Join(err, d.releaseIfStale(ctx, l))
		cancel()
	}
	return err
}

func (d *Driver) releaseIfStale(ctx context.Context, l lease) error {
	if stale, err := d.isStale(ctx, l); !stale {
		return err
	}
	unlock, err := d.store.lock(ctx, l.Claim)
	if err != nil {
		return err
	}
	defer unlock()
	// Look again: an attach may have come before the lock.
	if l, err = d.leases.read(l.key()); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if stale, err := d.isStale(ctx, l); !stale {
		return err
	}
	return d.leases.release(ctx, l)
}

// isStale asks the pod too, since the loan's record may have been lost while the pod runs.
func (d *Driver) isStale(ctx context.Context, l lease) (bool, error) {
	if (sandbox{Netns: l.Netns}).gone() {
		return true, nil
	}
	loans, err := d.lender.Load().Loans(ctx)
	if err != nil || slices.ContainsFunc(loans, func(loan netnsmove.Loan) bool { return loan.Owner == l.Owner && loan.Phase == netnsmove.PhaseLent }) {
		return false, err
	}
	names, err := interfacesIn(l.Netns)
	return err == nil && !slices.Contains(names, l.IfName), err
}

func (s leases) read(key string) (l lease, _ error) {
	data, err := s.dir.Read(key)
	if err != nil {
		return l, err
	}
	if err := json.Unmarshal(data, &l); err != nil || l.key() != key {
		return l, fmt.Errorf("%s is damaged; release its addresses by hand, and remove it", s.dir.Path(key))
	}
	return l, nil
}

// list returns the leases that can be read, also with an error.
func (s leases) list() (all []lease, _ error) {
	keys, err := s.dir.Keys()
	for _, key := range keys {
		if l, failure := s.read(key); failure == nil {
			all = append(all, l)
		} else if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return all, err
}
