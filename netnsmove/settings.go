package netnsmove

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/internal/podnet"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// ParseConfig decodes and validates a Config in JSON of at most 1 MiB. An unknown
// key is an error. Every error matches ErrInvalid.
func ParseConfig(data []byte) (Config, error) {
	var config Config
	if err := jsonconf.Strict(data, &config); err != nil {
		return Config{}, syntaxError{err}
	}
	return config, config.Validate()
}

// Validate checks what can be checked without a NIC. It returns a *FieldError
// for each bad value, joined.
func (c Config) Validate() error {
	var check checker
	check.config(c)
	return check.err()
}

// settings is a request's Config and Child, checked and parsed.
type settings struct {
	pod         podnet.Config
	carrierWait time.Duration
	vf          *vfSettings
	child       *Child
	leavesRDMA  bool
}

// parsed returns the settings of a Config that has been checked before.
func (c Config) parsed() settings { return new(checker).config(c) }

const (
	maxCarrierWait      = 5 * time.Minute
	maxOffloadSize      = 8 * 65535
	defaultRulePriority = 32000
)

func (c *checker) config(config Config) settings {
	carry := Carry(c.choice("carry", string(config.Carry), "all", "addresses", "routes", "none"))
	s := settings{pod: podnet.Config{
		Link: ipstate.Link{
			Name: c.linkName("name", config.Name), MAC: c.mac("mac", config.MAC, true), MTU: c.number("mtu", config.MTU, 68, 65535),
			GSOMaxSize:     c.number("gsoMaxSize", config.GSOMaxSize, 1, maxOffloadSize),
			GROMaxSize:     c.number("groMaxSize", config.GROMaxSize, 1, maxOffloadSize),
			GSOIPv4MaxSize: c.number("gsoIPv4MaxSize", config.GSOIPv4MaxSize, 1, maxOffloadSize),
			GROIPv4MaxSize: c.number("groIPv4MaxSize", config.GROIPv4MaxSize, 1, maxOffloadSize),
		},
		CarryAddresses: carry == CarryAll || carry == CarryAddresses,
		CarryRoutes:    carry == CarryAll || carry == CarryRoutes,
		SourceRouting:  podnet.Mode(c.choice("sourceRouting", string(config.SourceRouting), "auto", "always", "never")),
		Addresses:      each(c, "addresses", config.Addresses, c.address),
		Routes:         each(c, "routes", config.Routes, c.route),
		Rules:          slices.Concat(each(c, "rules", config.Rules, c.rule)...),
		Neighbors:      each(c, "neighbors", config.Neighbors, c.neighbor),
		Sysctls:        c.sysctls(config.Sysctls),
		Ethtool: ipstate.Ethtool{
			Features:     c.flags("ethtool.features", config.Ethtool.Features),
			PrivateFlags: c.flags("ethtool.privateFlags", config.Ethtool.PrivateFlags),
		},
	}}
	if text := strings.TrimSpace(config.WaitForCarrier); text != "" {
		var err error
		s.carrierWait, err = time.ParseDuration(text)
		if err != nil || s.carrierWait < 0 || s.carrierWait > maxCarrierWait {
			c.fail("waitForCarrier", text, "must be a duration like 5s, of at most 5m")
		}
	}
	if config.VRF != nil {
		s.pod.VRF = c.vrf(*config.VRF, s.pod)
		s.pod.SourceRouting = podnet.Never
	}
	s.leavesRDMA = RDMAMode(c.choice("rdma", string(config.RDMA), "move", "leave")) == RDMALeave
	if config.VF != nil {
		s.vf = c.vf(*config.VF)
	}
	return s
}

func (c *checker) address(field, value string) ipstate.Address {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(value))
	if addr := prefix.Addr(); err != nil || addr.Is4In6() || addr.IsMulticast() || addr.IsUnspecified() || addr.IsLoopback() {
		c.fail(field, value, "not a unicast address with a prefix length, like 192.0.2.10/24")
		return ipstate.Address{}
	}
	return newAddress(prefix)
}

// newAddress gives an IPv4 address the broadcast address that CNI plugins give it.
func newAddress(prefix netip.Prefix) ipstate.Address {
	a := ipstate.Address{Prefix: prefix}
	if prefix.Addr().Is4() && prefix.Bits() < 31 {
		last := binary.BigEndian.Uint32(prefix.Addr().AsSlice()) | math.MaxUint32>>prefix.Bits()
		a.Broadcast = rtnl.Addr(binary.BigEndian.AppendUint32(nil, last))
	}
	return a
}

func (c *checker) route(field string, route Route) podnet.Route {
	r := ipstate.Route{
		Destination: c.subnet(field+".destination", route.Destination), Source: c.addr(field+".source", route.Source),
		Table: cmp.Or(c.u32(field+".table", route.Table), unix.RT_TABLE_MAIN), Metric: c.u32(field+".metric", route.Metric),
		MTU: c.number(field+".mtu", route.MTU, 68, 65520), AdvMSS: c.number(field+".advMSS", route.AdvMSS, 1, 65495),
		Type: unix.RTN_UNICAST, Protocol: unix.RTPROT_STATIC,
		Paths: []ipstate.Path{{Gateway: c.addr(field+".gateway", route.Gateway), OnLink: route.OnLink}},
	}
	dst, gateway := r.Destination.Addr(), r.Paths[0].Gateway
	switch {
	case strings.TrimSpace(route.Destination) == "":
		c.fail(field+".destination", "", "is required")
	case !dst.IsValid():
	case dst.Is6() && gateway.Is4():
		c.fail(field+".gateway", route.Gateway, "an IPv6 route cannot have an IPv4 gateway")
	case r.Source.IsValid() && r.Source.Is4() != dst.Is4():
		c.fail(field+".source", route.Source, "is not of the destination's family")
	case route.OnLink && strings.TrimSpace(route.Gateway) == "":
		c.fail(field+".onLink", "true", "needs a gateway")
	case route.Scope != "" && (dst.Is6() || gateway.IsValid()):
		c.fail(field+".scope", route.Scope, "only an IPv4 route without a gateway has one")
	case dst.Is6():
		r.Metric = cmp.Or(r.Metric, podnet.DefaultIPv6Metric)
	case !gateway.IsValid():
		scopes := map[string]uint8{"link": unix.RT_SCOPE_LINK, "global": unix.RT_SCOPE_UNIVERSE, "host": unix.RT_SCOPE_HOST}
		r.Scope = scopes[c.choice(field+".scope", route.Scope, "link", "global", "host")]
	}
	return podnet.Route{Route: r, Preferred: route.Preferred}
}

// rule returns one rule for each family that it applies to.
func (c *checker) rule(field string, rule Rule) []ipstate.Rule {
	r := ipstate.Rule{
		Priority: cmp.Or(c.number(field+".priority", rule.Priority, 1, podnet.LastRulePriority), defaultRulePriority),
		Source:   c.subnet(field+".source", rule.Source), Destination: c.subnet(field+".destination", rule.Destination),
		Mark: c.u32(field+".mark", rule.Mark), Table: c.u32(field+".table", rule.Table), Action: unix.FR_ACT_TO_TBL,
	}
	if r.Mark != 0 {
		r.MarkMask = math.MaxUint32
	}
	if rule.Table == 0 {
		c.fail(field+".table", "0", "is required; the main table is 254")
	}
	if r.Source.IsValid() && r.Destination.IsValid() && r.Source.Addr().Is4() != r.Destination.Addr().Is4() {
		c.fail(field+".destination", rule.Destination, "is not of the source's family")
	}
	families := []uint8{unix.AF_INET, unix.AF_INET6}
	for _, prefix := range []*netip.Prefix{&r.Source, &r.Destination} {
		if prefix.IsValid() {
			families = []uint8{rtnl.Family(prefix.Addr())}
		}
		if prefix.Bits() == 0 { // the kernel keeps no /0
			*prefix = netip.Prefix{}
		}
	}
	var rules []ipstate.Rule
	for _, r.Family = range families {
		rules = append(rules, r)
	}
	return rules
}

func (c *checker) neighbor(field string, n Neighbor) ipstate.Neighbor {
	if strings.TrimSpace(n.Address) == "" || strings.TrimSpace(n.MAC) == "" {
		c.fail(field, n.Address+n.MAC, "needs both address and mac")
	}
	return ipstate.Neighbor{Address: c.addr(field+".address", n.Address), MAC: c.mac(field+".mac", n.MAC, false), State: unix.NUD_PERMANENT}
}

func (c *checker) sysctls(sysctls map[string]string) map[string]string {
	parsed := map[string]string{}
	if len(sysctls) == 0 || !c.fits("sysctls", len(sysctls)) {
		return parsed
	}
	for _, key := range slices.Sorted(maps.Keys(sysctls)) {
		short := strings.Replace(strings.TrimPrefix(strings.TrimSpace(key), "net."), ".IFNAME.", ".", 1)
		number, err := strconv.ParseInt(strings.TrimSpace(sysctls[key]), 10, 64)
		switch parts := strings.Split(short, "."); {
		case len(parts) != 3 || parts[0] != "ipv4" && parts[0] != "ipv6" || parts[1] != "conf" && parts[1] != "neigh" ||
			parts[2] == "" || strings.Trim(parts[2], "abcdefghijklmnopqrstuvwxyz0123456789_") != "":
			c.fail("sysctls", key, "not one of the interface's own sysctls, like ipv4.conf.arp_ignore or net.ipv6.conf.IFNAME.accept_ra")
		case err != nil:
			c.fail("sysctls."+key, sysctls[key], "must be a whole number in decimal")
		case parsed[short] != "":
			c.fail("sysctls", key, "is given twice")
		default:
			parsed[short] = strconv.FormatInt(number, 10)
		}
	}
	return parsed
}

func (c *checker) flags(field string, flags map[string]bool) map[string]bool {
	const longestName = 32
	parsed := map[string]bool{}
	if c.fits(field, len(flags)) {
		for _, key := range slices.Sorted(maps.Keys(flags)) {
			name := strings.TrimSpace(key)
			if name == "" || len(name) > longestName {
				c.fail(field, key, "not a name that ethtool prints")
			}
			parsed[name] = flags[key]
		}
	}
	return parsed
}
