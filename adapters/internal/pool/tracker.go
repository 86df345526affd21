package pool

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

const (
	gone = "it is gone"
	// forgetAfter is how long a NIC that is gone stays listed as unhealthy.
	forgetAfter = 15 * time.Minute
)

// sighting is what one look shows of a NIC.
type sighting struct {
	device nic.Device
	fault  string
	// recorded says that device is remembered, by a loan or by the tracker.
	recorded bool
}

func sight(n netnsmove.NIC) sighting {
	s := sighting{device: n.Device, fault: n.Fault.Cause}
	s.recorded = slices.ContainsFunc(n.Loans, func(l netnsmove.Loan) bool {
		return l.Child == nil && l.Phase != netnsmove.PhaseReserved && l.Phase != netnsmove.PhaseDamaged
	})
	if d := n.Device; d.Kind != nic.KindVirtual && !d.Away() {
		s.fault = cmp.Or(s.fault, d.Unavailable)
	}
	return s
}

// tracker turns a series of looks into steady entries.
type tracker struct {
	config   *Config
	grace    time.Duration
	log      *slog.Logger
	known    map[string]tracked
	withheld []Entry
}

type tracked struct {
	Entry
	// trouble is the present fault, which may be within its grace period.
	trouble string
	since   time.Time
}

// update returns the entries, and how soon time alone changes them; zero is never.
func (t *tracker) update(nics []netnsmove.NIC, now time.Time) (entries []Entry, wait time.Duration) {
	seen := map[string]sighting{}
	for _, n := range nics {
		seen[n.Device.ID] = sight(n)
	}
	for id, old := range t.known {
		if _, ok := seen[id]; !ok {
			seen[id] = sighting{device: old.Device, recorded: true, fault: gone}
		}
	}
	// A function whose ports are all away looks like a NIC of its own.
	for id := range seen {
		if function, _, isPort := strings.Cut(id, "/"); isPort && seen[function].device.Name == "" {
			delete(seen, function)
		}
	}
	soonest := func(d time.Duration) { wait = min(cmp.Or(wait, d), d) }
	known, wasWithheld := map[string]tracked{}, t.withheld
	entries, t.withheld = []Entry{}, nil
	for _, id := range slices.Sorted(maps.Keys(seen)) {
		s, old := seen[id], t.known[id]
		n := t.place(s, old)
		if n.Pool == nil {
			continue
		}
		if n.Fault = n.Pool.withholds(s); n.Fault != "" {
			if !slices.ContainsFunc(wasWithheld, func(e Entry) bool { return e.Device.ID == id }) {
				t.log.Warn("not offering a selected NIC", "nic", id, "pool", n.Pool.Name, "reason", n.Fault)
			}
			t.withheld = append(t.withheld, n.Entry)
			continue
		}
		if old.trouble == "" {
			n.since = now
		}
		if n.trouble = s.fault; n.trouble != "" {
			switch left := t.grace - now.Sub(n.since); {
			case left > 0:
				soonest(left)
			case n.trouble == gone && left <= -forgetAfter:
				continue
			case n.trouble == gone:
				soonest(left + forgetAfter)
				fallthrough
			default:
				n.Fault = n.trouble
			}
		}
		t.logChange(old.Entry, n.Entry)
		known[id], entries = n, append(entries, n.Entry)
	}
	t.known = known
	return entries, wait
}

// place finds a NIC's pool and description.
func (t *tracker) place(s sighting, old tracked) tracked {
	// Hardware that has lost its link or its driver has lost what selected it.
	if old.Pool != nil && s.device.Name == "" && s.device.Userspace == nil {
		return old
	}
	n := old
	n.Device, n.Pool = s.device, t.config.Match(s.device)
	// The speed is unknown until carrier is back, some time after a return.
	n.Device.SpeedMbps = cmp.Or(s.device.SpeedMbps, old.Device.SpeedMbps)
	return n
}

// withholds says why a selected NIC is not offered.
func (p *Pool) withholds(s sighting) string {
	switch {
	case s.recorded, p.Children != nil: // a parent stays on the host
		return ""
	case s.device.Kind == nic.KindVirtual && s.device.Unavailable != "":
		return s.device.Unavailable
	case p.AllowProtected:
		return ""
	}
	return s.device.Protected
}

func (t *tracker) logChange(old, now Entry) {
	args := []any{"nic", now.Device.ID, "name", now.Device.Name, "pool", now.Pool.Name}
	if old.Pool != now.Pool {
		t.log.Info("offering a NIC", args...)
	}
	switch now.Fault {
	case old.Fault:
	case "":
		t.log.Info("NIC is healthy again", args...)
	default:
		t.log.Warn("NIC is unhealthy", append(args, "reason", now.Fault)...)
	}
}
