package netnsmove

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/nic"
)

// DefaultCordonDir is where cordons are kept unless Options says otherwise. It outlasts a reboot.
const DefaultCordonDir = "/var/lib/niclend/cordons"

// Cordon says that a NIC is out of service. It is lent to no one new, and neither are its
// virtual functions and children. A pod that has it keeps it, and a reservation stands.
type Cordon struct {
	// ID is the nic.Device.ID of the cordoned NIC.
	ID     string    `json:"id"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// PodUIDs are the pods that had the NIC at that time. They can have it again, as in a new sandbox.
	PodUIDs []string `json:"podUIDs,omitempty"`
}

func (c Cordon) covers(d nic.Device) bool { return c.ID == d.ID || d.VF != nil && c.ID == d.VF.PF }

// Cordon takes a NIC out of service until Uncordon, wherever the NIC is. It changes no link.
// Repeating it replaces only the reason, which is at most 1,024 bytes. The error matches
// ErrInvalid, or is one of Find's; the NIC is then as it was.
func (l *Lender) Cordon(ctx context.Context, selector nic.Selector, reason string) (Cordon, error) {
	if len(reason) > maxLabelSize {
		return Cordon{}, &FieldError{Field: "reason", Value: reason, Reason: fmt.Sprintf("longer than %d bytes", maxLabelSize)}
	}
	n, err := l.Find(ctx, selector)
	if err != nil {
		return Cordon{}, err
	}
	// Under the node's lock, each loan has either been recorded or has yet to look for a cordon.
	unlock, err := l.lockCordons(ctx)
	if err != nil {
		return Cordon{}, err
	}
	defer unlock()
	c := Cordon{ID: n.Device.ID, Since: time.Now().UTC()}
	if n.Cordon != nil && n.Cordon.ID == c.ID {
		c = *n.Cordon
	}
	c.Reason = strings.TrimSpace(reason)
	loans, err := l.Loans(ctx)
	if err != nil {
		return Cordon{}, err
	}
	for _, loan := range loans {
		if uid := loan.Labels.PodUID; c.covers(loan.Device) && uid != "" && !slices.Contains(c.PodUIDs, uid) {
			c.PodUIDs = append(c.PodUIDs, uid)
		}
	}
	data, _ := json.Marshal(c) // it holds only plain values
	if err := statedir.WriteOwnFile(l.cordons.Path(c.ID), data, 0o644); err != nil {
		return Cordon{}, fmt.Errorf("cordon %s: %w", c.ID, err)
	}
	return c, l.cordons.Sync(c.ID)
}

// Uncordon puts a NIC back into service, and reports whether it was cordoned. A NIC that no
// longer exists is named by its ID. For a virtual function that is cordoned through its
// parent, the error matches ErrCordoned. Otherwise it is one of Find's.
func (l *Lender) Uncordon(ctx context.Context, selector nic.Selector) (wasCordoned bool, _ error) {
	n, err := l.Find(ctx, selector)
	switch {
	case err != nil || n.Cordon == nil:
		return false, err
	case n.Cordon.ID != n.Device.ID:
		return false, fmt.Errorf("%w through its parent; uncordon %s", ErrCordoned, n.Cordon.ID)
	}
	unlock, err := l.lockCordons(ctx)
	if err != nil {
		return false, err
	}
	defer unlock()
	err = statedir.RemoveOwnFile(l.cordons.Path(n.Cordon.ID))
	return err == nil, err
}

func (l *Lender) lockCordons(ctx context.Context) (unlock func(), _ error) {
	ctx, cancel := context.WithTimeout(ctx, statedir.Patience)
	defer cancel()
	return l.store.LockShared(ctx)
}

// Cordons lists the cordons, also of NICs that no longer exist. It takes no lock. A
// file that cannot be understood still counts as a cordon.
func (l *Lender) Cordons(context.Context) (all []Cordon, _ error) {
	ids, err := l.cordons.Keys()
	for _, id := range ids {
		data, failure := l.cordons.Read(id)
		if errors.Is(failure, fs.ErrNotExist) {
			continue
		}
		var c Cordon
		if failure != nil || json.Unmarshal(data, &c) != nil {
			c = Cordon{Reason: l.cordons.Path(id) + " cannot be read"}
		}
		c.ID = id
		all = append(all, c)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell which NICs are cordoned: %w", err)
	}
	return all, nil
}

// cordonOf returns the cordon that covers a device, its own before its parent's, or nil.
func cordonOf(d nic.Device, cordons []Cordon) (found *Cordon) {
	for _, c := range cordons {
		if c.ID == d.ID || found == nil && c.covers(d) {
			found = &c
		}
	}
	return found
}

// checkCordon refuses a claim on a cordoned NIC, unless its pod has the NIC or had it.
func (l *Lender) checkCordon(ctx context.Context, c *claim) error {
	if c.previous != nil {
		return nil
	}
	cordons, err := l.Cordons(ctx)
	cordon := cordonOf(c.device, cordons)
	switch {
	case cordon == nil || slices.Contains(cordon.PodUIDs, c.request.Labels.PodUID):
		return err
	case cordon.Reason == "":
		return ErrCordoned
	}
	return fmt.Errorf("%w: %q", ErrCordoned, cordon.Reason)
}
