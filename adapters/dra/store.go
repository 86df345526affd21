package dra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// recordVersion is the latest version of a record that this release reads.
const recordVersion = 2

// record is what is kept of a claim from Prepare to Unprepare. It is written
// before what it describes is done, and changed only under the claim's lock.
type record struct {
	Version   int    `json:"version"`
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Alias is what the pod's spec calls the claim, where the claim tells.
	Alias string `json:"alias"`
	// Shareable is set for a claim that was not generated for one pod.
	Shareable bool `json:"shareable,omitempty"`
	// Pod is the one consumer that gets the NICs.
	Pod  kube.Pod     `json:"pod"`
	NICs []claimedNIC `json:"nics"`
	// Prepared is set once every NIC is reserved and through the hook.
	Prepared bool `json:"prepared,omitempty"`
	// Handover is set while a claim passes to its next pod, for which kubelet may call no Prepare.
	Handover bool `json:"handover,omitempty"`
	// Sandbox has some or all of the NICs: all, if the claim's gate is open.
	Sandbox sandbox `json:"sandbox,omitzero"`
	// Filled says that Sandbox has had all the NICs, so containers may be using them.
	Filled bool `json:"filled,omitempty"`
	// Condition is for the claim's status.
	Condition condition `json:"condition,omitzero"`
}

// claimedNIC is one device of a claim.
type claimedNIC struct {
	Name           string           `json:"name"`
	Request        string           `json:"request"`
	Device         nic.Device       `json:"device"`
	Child          *netnsmove.Child `json:"child,omitempty"`
	AllowProtected bool             `json:"allowProtected,omitempty"`
	Config         netnsmove.Config `json:"config,omitzero"`
	// Network is set if the NIC gets its addresses from IPAM.
	Network *network `json:"network,omitempty"`
	// Interface is the NIC in Sandbox. The name is chosen before the loan, and
	// the rest is filled in after it.
	Interface netnsmove.Interface `json:"interface,omitzero"`
}

// needsVersion2 reports whether the first release would drop a setting, and so lend the NIC
// wrongly during a rolling update. It leaves a record of a later version alone.
func (n claimedNIC) needsVersion2() bool {
	c := n.Config
	return n.Network != nil || c.VRF != nil || c.RDMA != "" || c.VF != nil && c.VF.VLANProtocol != "" ||
		slices.ContainsFunc(c.Routes, func(r netnsmove.Route) bool { return r.Preferred || r.Scope != "" })
}

type sandbox struct {
	ID    string `json:"id"`
	Netns string `json:"netns"`
}

type condition struct {
	Reason  string    `json:"reason"`
	Message string    `json:"message,omitempty"`
	Since   time.Time `json:"since"`
}

func (r *record) String() string { return r.Namespace + "/" + r.Name }

// cdiName is the CDI device of the NIC at index i.
func (r *record) cdiName(i int) string { return fmt.Sprintf("%s-%d", r.UID, i) }

func (r *record) allocation(n claimedNIC) Allocation {
	return Allocation{
		Claim: types.NamespacedName{Namespace: r.Namespace, Name: r.Name}, ClaimUID: types.UID(r.UID),
		Request: n.Request, Name: n.Name, Device: n.Device, Child: n.Child, Config: n.Config,
	}
}

// validUID reports whether a UID is safe in a file name and as an owner.
func validUID(uid string) bool {
	return uid != "" && len(uid) <= 64 && uid[0] != '-' && !strings.ContainsFunc(uid, func(c rune) bool {
		return c != '-' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
	})
}

// store keeps records by claim UID. Reading needs no lock.
type store struct{ dir string }

func (s store) claims() statedir.Dir { return statedir.Dir(filepath.Join(s.dir, "claims")) }

// infoPath is the file that the claim's containers get.
func (s store) infoPath(uid string) string { return filepath.Join(s.dir, "info", uid+".json") }

// lacks reports whether a claim is known to have no record.
func (s store) lacks(uid string) bool {
	_, err := os.Stat(s.claims().Path(uid))
	return errors.Is(err, fs.ErrNotExist)
}

// get returns nil if there is no such record.
func (s store) get(uid string) (*record, error) {
	data, err := s.claims().Read(uid)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var r record
	err = json.Unmarshal(data, &r)
	switch {
	case r.Version > recordVersion:
		return nil, fmt.Errorf("%s has version %d: %w", s.claims().Path(uid), r.Version, ipstate.ErrNewerFormat)
	case err != nil:
		return nil, fmt.Errorf("%s: %w: %w", s.claims().Path(uid), ipstate.ErrDamaged, err)
	case r.UID != uid:
		return nil, fmt.Errorf("%s: %w: its uid is %q", s.claims().Path(uid), ipstate.ErrDamaged, r.UID)
	}
	return &r, nil
}

// isUnusable reports whether get has read a record but cannot make sense of it.
// Any other error of get says nothing about the record.
func isUnusable(err error) bool {
	return errors.Is(err, ipstate.ErrDamaged) || errors.Is(err, ipstate.ErrNewerFormat)
}

// list returns the sound records in the order of their UIDs, and what is wrong
// with the unusable ones. After an error, sound records may be missing.
func (s store) list() (records []*record, damage, err error) {
	uids, err := s.claims().Keys()
	for _, uid := range uids {
		switch r, failure := s.get(uid); {
		case isUnusable(failure):
			damage = errors.Join(damage, failure)
		case failure != nil:
			err = errors.Join(err, failure)
		case r != nil:
			records = append(records, r)
		}
	}
	return records, damage, err
}

// where returns the sound records that match. After an error, some may be missing.
// Reconciling reports the unusable ones, which must not keep unrelated pods from starting.
func (s store) where(match func(*record) bool) ([]*record, error) {
	records, _, err := s.list()
	return slices.DeleteFunc(records, func(r *record) bool { return !match(r) }), err
}

func (s store) put(r *record) error {
	r.Version = 1
	if slices.ContainsFunc(r.NICs, claimedNIC.needsVersion2) {
		r.Version = 2
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return s.claims().Write(r.UID, append(data, '\n'), 0o644)
}

func (s store) remove(uid string) error {
	return errors.Join(statedir.RemoveOwnFile(s.infoPath(uid)), s.claims().Remove(uid))
}

// lock takes the locks of some claims, all or none. All callers give them in the
// order of list.
func (s store) lock(ctx context.Context, uids ...string) (unlock func(), _ error) {
	// The lock would make a private directory, and containers get files from this one.
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, statedir.Patience)
	defer cancel()
	var held []func()
	unlock = func() {
		for _, release := range held {
			release()
		}
	}
	for _, uid := range uids {
		hash := fnv.New64a()
		hash.Write([]byte(uid))
		release, err := statedir.ByteLock(filepath.Join(s.dir, "lock"), int64(hash.Sum64()>>2)).Acquire(ctx)
		if err != nil {
			unlock()
			return nil, fmt.Errorf("wait for claim %s: %w", uid, err)
		}
		held = append(held, release)
	}
	return unlock, nil
}

// update runs fn on a claim's record under its lock, if there is one.
func (s store) update(ctx context.Context, uid string, fn func(*record) error) error {
	unlock, err := s.lock(ctx, uid)
	if err != nil {
		return err
	}
	defer unlock()
	r, err := s.get(uid)
	if r == nil {
		return err
	}
	return fn(r)
}
