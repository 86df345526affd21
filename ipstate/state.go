package ipstate

import (
	"encoding/hex"
	"time"

	"github.com/niclend/niclend/internal/rtnl"
)

// State is a snapshot of one link and of everything that dies with it. It holds
// nothing open, and its JSON form is stable. Links are named, not numbered,
// since an index can change in a move.
//
// Fields that hold kernel constants use the kernel's numbers, as in x/sys/unix.
type State struct {
	// Clock is the monotonic clock at capture; lifetimes count down from it.
	// Zero means that they count from the restore.
	Clock     time.Duration `json:"clock,omitempty"`
	Link      Link          `json:"link"`
	Addresses []Address     `json:"addresses,omitempty"`
	// Nexthops holds the link's nexthop objects and the groups they are in.
	Nexthops []Nexthop `json:"nexthops,omitempty"`
	// Routes holds the routes of every table that go through the link or have
	// one of its addresses as their source.
	Routes []Route `json:"routes,omitempty"`
	// Rules holds the rules that select the link's name or addresses. The kernel
	// keeps them when the link leaves, so Restore does not touch them.
	Rules     []Rule     `json:"rules,omitempty"`
	Neighbors []Neighbor `json:"neighbors,omitempty"`
	// Multicast holds the link-layer groups that were joined by hand.
	Multicast []string `json:"multicast,omitempty"`
	// Sysctls has keys like "ipv4.conf.rp_filter" and "ipv6.neigh.gc_stale_time".
	Sysctls map[string]string `json:"sysctls,omitempty"`
	// Forwarding holds the namespace's switches, under the keys of the link's own
	// that they overwrite. If one is thrown while the link is away, the link follows.
	Forwarding map[string]string `json:"forwarding,omitempty"`
	// Qdiscs holds the queueing disciplines and classes that are not the default.
	Qdiscs  []Qdisc `json:"qdiscs,omitempty"`
	Ethtool Ethtool `json:"ethtool,omitzero"`
	// Learned holds what the kernel had from router advertisements. Restore leaves
	// that to the kernel, and Diff ignores it.
	Learned Learned `json:"learned,omitzero"`
	// Detached says that Detach is called before the link leaves. If what other links
	// kept of a route is gone by the restore, somebody has then removed it.
	Detached bool `json:"detached,omitempty"`
	// Partial says that other links' routes have yet to be read. See CaptureOptions.Ahead.
	Partial bool `json:"partial,omitempty"`
	// Uncaptured names what the link had that Restore cannot bring back.
	Uncaptured []string `json:"uncaptured,omitempty"`
}

// Learned is the result of IPv6 autoconfiguration.
type Learned struct {
	Addresses []Address `json:"addresses,omitempty"`
	Routes    []Route   `json:"routes,omitempty"`
}

// Raw is netlink data that has no field of its own, in hexadecimal. It goes back
// to the kernel as it came, so that attributes newer than this package survive.
type Raw string

func raw(b []byte) Raw { return Raw(hex.EncodeToString(b)) }

func (r Raw) attrs() rtnl.Attrs {
	b, _ := hex.DecodeString(string(r))
	return b
}
