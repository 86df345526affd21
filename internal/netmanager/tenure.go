package netmanager

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/niclend/niclend/ipstate"
)

// Tenure is a manager's hold on a link, as it was when the link left. Its JSON is part
// of the record format.
type Tenure struct {
	Manager string    `json:"manager"`
	Profile string    `json:"profile"`
	Written time.Time `json:"written"`
	// Lease tells a lease that never ends from a static address.
	Lease netip.Addr `json:"lease,omitzero"`
	// Assigned holds the addresses that the profile gives the link, and Named all IP
	// addresses in it. Digest stands for its text, which can hold secrets.
	Assigned []netip.Addr `json:"assigned,omitempty"`
	Named    []netip.Addr `json:"named,omitempty"`
	Digest   string       `json:"digest,omitempty"`
	// SetsMTU says that the profile has a word on the MTU.
	SetsMTU bool `json:"-"`
}

// Tenure returns nil if no manager has configured the link with an index.
func (n Node) Tenure(index int) (*Tenure, error) {
	status, err := n.Status(index)
	if status.Profile == "" || err != nil {
		return nil, err
	}
	return n.withProfile(Tenure{Manager: status.Manager, Profile: status.Profile, Written: status.Written, Lease: status.Lease})
}

// withProfile returns t with its profile as that is now. The Digest is empty if it is gone.
func (n Node) withProfile(t Tenure) (*Tenure, error) {
	read := n.networkdProfile
	if t.Manager == NetworkManager {
		read = n.networkManagerProfile
	}
	text, err := read(t.Profile)
	if err != nil {
		return nil, err
	}
	t.Assigned, t.Named = text.addresses()
	t.Digest, t.SetsMTU = "", strings.Contains(strings.ToLower(string(text)), "\nmtu")
	if text != "" {
		t.Digest = fmt.Sprintf("%.8x", sha256.Sum256([]byte(text)))
	}
	return &t, nil
}

// addresses returns the IP addresses that a profile gives its link, and all that stand outside its comments.
func (s settings) addresses() (assigned, named []netip.Addr) {
	for line := range strings.Lines(string(s)) {
		key, value, _ := strings.Cut(strings.ToLower(strings.TrimSpace(line)), "=")
		if strings.HasPrefix(key, "#") || strings.HasPrefix(key, ";") {
			continue
		}
		// These begin the keys of networkd, of NetworkManager's keyfiles, and of its ifcfg files.
		assigns := strings.HasPrefix(key, "address") || strings.HasPrefix(key, "ipaddr") || strings.HasPrefix(key, "ipv6addr")
		for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune("=/,; \t\"'", r) }) {
			addr, err := netip.ParseAddr(word)
			if err != nil {
				continue
			}
			if named = append(named, addr); assigns { // a gateway on that line is no address of the link, and so harmless
				assigned = append(assigned, addr)
			}
		}
	}
	slices.SortFunc(named, netip.Addr.Compare)
	return assigned, slices.Compact(named)
}

// Progress is how far a manager has come with a link that is back.
type Progress struct {
	// Done says that the manager has the link again, and has given it its addresses.
	Done bool
	// Settled says that it has also done all else that it is going to.
	Settled bool
	// Now is the tenure with its profile as that is now.
	Now *Tenure
}

// Progress looks at a link that had a state under the tenure, and now has an index and addresses.
func (n Node) Progress(t *Tenure, state *ipstate.State, index int, addresses []netip.Prefix) (Progress, error) {
	if n.root == "" {
		return Progress{}, fmt.Errorf("the files of %s are out of this process's view", t.Manager)
	}
	now, err := n.withProfile(*t)
	if err != nil {
		return Progress{}, err
	}
	status, err := n.Status(index)
	if status.Profile == "" || status.Profile != t.Profile && now.Digest != "" {
		return Progress{Now: now}, err
	}
	// The status may be from before the loan, so it is the addresses that prove it.
	proven := status.Settled && !status.Written.Equal(t.Written)
	for _, a := range state.Addresses {
		isLease := func(p netip.Prefix) bool { return p.Addr().Is4() == a.Prefix.Addr().Is4() && !now.assigns(p.Addr()) }
		switch {
		case a.Prefix.Addr().IsLinkLocalUnicast():
			continue
		case now.assigns(a.Prefix.Addr()) && t.owns(a):
			proven = slices.ContainsFunc(addresses, func(p netip.Prefix) bool { return p.Addr() == a.Prefix.Addr() })
		case t.isLeased(a) && now.Digest == t.Digest:
			proven = slices.ContainsFunc(addresses, isLease)
		default:
			continue
		}
		if !proven {
			break
		}
	}
	return Progress{Done: proven, Settled: status.Settled, Now: now}, nil
}

// Remind asks the manager to take a link back. NetworkManager does not do so by itself if
// the profile does not autoconnect, if another outranks it, or if it finds the link
// configured. networkd always does.
func (n Node) Remind(ctx context.Context, t *Tenure, link string) error {
	if t.Manager != NetworkManager || n.root == "" {
		return nil
	}
	return n.activate(ctx, t.Profile, link)
}
