package netlab

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const rtaNexthopID = 30

func (c *command) scope() uint8 {
	return uint8(c.named(map[string]uint32{
		"global": unix.RT_SCOPE_UNIVERSE, "site": unix.RT_SCOPE_SITE, "link": unix.RT_SCOPE_LINK, "host": unix.RT_SCOPE_HOST,
	}))
}

func (c *command) table() uint32 {
	return c.named(map[string]uint32{"main": unix.RT_TABLE_MAIN, "local": unix.RT_TABLE_LOCAL, "default": unix.RT_TABLE_DEFAULT})
}

func (c *command) protocol() uint8 {
	return uint8(c.named(map[string]uint32{
		"kernel": unix.RTPROT_KERNEL, "boot": unix.RTPROT_BOOT, "static": unix.RTPROT_STATIC, "ra": unix.RTPROT_RA,
		"dhcp": unix.RTPROT_DHCP, "zebra": unix.RTPROT_ZEBRA, "bird": unix.RTPROT_BIRD, "bgp": unix.RTPROT_BGP,
	}))
}

// gateway reads what follows "via".
func (c *command) gateway(a *attrs) {
	_ = c.accept("inet") || c.accept("inet6")
	if ip := c.ip(); familyOf(ip) == c.family {
		a.add(unix.RTA_GATEWAY, ip)
	} else {
		a.add(unix.RTA_VIA, u16(uint16(familyOf(ip))), ip)
	}
}

func (c *command) route() {
	op := c.verb(unix.RTM_NEWROUTE)
	kinds := map[string]uint8{
		"unicast": unix.RTN_UNICAST, "local": unix.RTN_LOCAL, "broadcast": unix.RTN_BROADCAST, "anycast": unix.RTN_ANYCAST,
		"multicast": unix.RTN_MULTICAST, "blackhole": unix.RTN_BLACKHOLE, "unreachable": unix.RTN_UNREACHABLE,
		"prohibit": unix.RTN_PROHIBIT, "throw": unix.RTN_THROW,
	}
	metricKinds := map[string]int{
		"mtu": unix.RTAX_MTU, "advmss": unix.RTAX_ADVMSS, "initcwnd": unix.RTAX_INITCWND, "initrwnd": unix.RTAX_INITRWND,
		"window": unix.RTAX_WINDOW, "hoplimit": unix.RTAX_HOPLIMIT, "quickack": unix.RTAX_QUICKACK,
		"cwnd": unix.RTAX_CWND, "ssthresh": unix.RTAX_SSTHRESH, "reordering": unix.RTAX_REORDERING,
	}
	var (
		m                unix.RtMsg
		a, metrics       attrs
		paths            []byte
		table, locks     uint32
		scoped, indirect bool
	)
	if c.more() && kinds[c.words[0]] != 0 {
		m.Type = kinds[c.next()]
	}
	prefix := func(kind int) uint8 {
		ip, bits := c.parsePrefix(c.next())
		if ip != nil {
			a.add(kind, ip)
		}
		return bits
	}
	m.Dst_len = prefix(unix.RTA_DST)
	for c.more() {
		switch word := c.next(); word {
		case "from":
			m.Src_len = prefix(unix.RTA_SRC)
		case "via":
			c.gateway(&a)
			indirect = true
		case "dev":
			a.add(unix.RTA_OIF, u32(c.dev()))
		case "src":
			a.add(unix.RTA_PREFSRC, c.ip())
		case "table":
			table = c.table()
		case "metric":
			a.add(unix.RTA_PRIORITY, u32(c.number()))
		case "proto", "protocol":
			m.Protocol = c.protocol()
		case "scope":
			m.Scope, scoped = c.scope(), true
		case "tos":
			m.Tos = c.tos()
		case "onlink":
			m.Flags |= unix.RTNH_F_ONLINK
		case "pref":
			a.add(unix.RTA_PREF, []byte{pick(c, c.next(), map[string]byte{"medium": 0, "high": 1, "low": 3}, 0)})
		case "expires":
			a.add(unix.RTA_EXPIRES, u32(c.number()))
		case "realm":
			a.add(unix.RTA_FLOW, u32(c.number()))
		case "congctl":
			metrics.add(unix.RTAX_CC_ALGO, text(c.next()))
		case "nhid":
			a.add(rtaNexthopID, u32(c.number()))
			indirect = true
		case "nexthop":
			paths = append(paths, c.path()...)
			indirect = true
		default:
			kind := pick(c, word, metricKinds, 0)
			if c.accept("lock") {
				locks |= 1 << kind
			}
			metrics.add(kind, u32(c.number()))
		}
	}
	if locks != 0 {
		metrics.add(unix.RTAX_LOCK, u32(locks))
	}
	if metrics != nil {
		a.add(unix.RTA_METRICS, metrics)
	}
	if paths != nil {
		a.add(unix.RTA_MULTIPATH, paths)
	}
	if m.Type == unix.RTN_LOCAL || m.Type == unix.RTN_BROADCAST || m.Type == unix.RTN_ANYCAST {
		table = cmp.Or(table, unix.RT_TABLE_LOCAL)
	}
	a.add(unix.RTA_TABLE, u32(cmp.Or(table, unix.RT_TABLE_MAIN)))
	scope := uint8(unix.RT_SCOPE_NOWHERE)
	if op.kind == unix.RTM_NEWROUTE {
		m.Type, m.Protocol = cmp.Or(m.Type, unix.RTN_UNICAST), cmp.Or(m.Protocol, unix.RTPROT_BOOT)
		scope = defaultScope(m.Type, indirect)
	}
	if scoped {
		scope = m.Scope
	}
	c.send(op, []byte{c.familyOrIPv4(), m.Dst_len, m.Src_len, m.Tos, 0, m.Protocol, scope, m.Type}, u32(m.Flags), a)
}

// tos is hexadecimal with or without 0x, as in iproute2.
func (c *command) tos() uint8 { return uint8(c.parseNumber(strings.TrimPrefix(c.next(), "0x"), 16, 8)) }

func defaultScope(kind uint8, indirect bool) uint8 {
	switch {
	case kind == unix.RTN_LOCAL:
		return unix.RT_SCOPE_HOST
	case kind == unix.RTN_BROADCAST, kind == unix.RTN_MULTICAST, kind == unix.RTN_ANYCAST, kind == unix.RTN_UNICAST && !indirect:
		return unix.RT_SCOPE_LINK
	}
	return unix.RT_SCOPE_UNIVERSE
}

// path reads one "nexthop" clause into an rtnexthop.
func (c *command) path() []byte {
	var (
		a           attrs
		index       uint32
		flags, hops uint8
	)
	for c.more() && c.words[0] != "nexthop" {
		switch word := c.next(); word {
		case "via":
			c.gateway(&a)
		case "dev":
			index = c.dev()
		case "weight":
			hops = uint8(c.number() - 1)
		case "onlink":
			flags |= unix.RTNH_F_ONLINK
		default:
			c.unknown(word)
		}
	}
	return slices.Concat(u16(uint16(unix.SizeofRtNexthop+len(a))), []byte{flags, hops}, u32(index), a)
}

func (c *command) nexthop() {
	op := c.verb(unix.RTM_NEWNEXTHOP)
	var (
		a        attrs
		flags    uint32
		protocol uint8
		group    []byte
	)
	for c.more() {
		switch word := c.next(); word {
		case "id":
			a.add(unix.NHA_ID, u32(c.number()))
		case "via":
			a.add(unix.NHA_GATEWAY, c.ip())
		case "dev":
			a.add(unix.NHA_OIF, u32(c.dev()))
		case "blackhole":
			a.add(unix.NHA_BLACKHOLE)
		case "onlink":
			flags |= unix.RTNH_F_ONLINK
		case "proto", "protocol":
			protocol = c.protocol()
		case "group": // ID[,WEIGHT]/...
			for member := range strings.SplitSeq(c.next(), "/") {
				id, weight, _ := strings.Cut(member, ",")
				group = append(group, u32(c.parseNumber(id, 10, 32))...)
				group = append(group, uint8(c.parseNumber(cmp.Or(weight, "1"), 10, 9)-1), 0, 0, 0)
			}
			a.add(unix.NHA_GROUP, group)
		case "type":
			a.add(unix.NHA_GROUP_TYPE, u16(pick(c, c.next(), map[string]uint16{"mpath": 0, "resilient": 1}, 0)))
		case "buckets":
			const nhaResGroup, nhaResGroupBuckets = 12, 1
			var resilient attrs
			resilient.add(nhaResGroupBuckets, u16(uint16(c.number())))
			a.add(nhaResGroup|unix.NLA_F_NESTED, resilient)
		default:
			c.unknown(word)
		}
	}
	family := c.familyOrIPv4()
	if group != nil || op.kind == unix.RTM_DELNEXTHOP {
		family = unix.AF_UNSPEC
	}
	c.send(op, []byte{family, 0, protocol, 0}, u32(flags), a)
}

func (c *command) rule() {
	op := c.verb(unix.RTM_NEWRULE)
	var (
		a                     attrs
		to, from, tos, action uint8
		flags, table          uint32
	)
	prefix := func(kind int) uint8 {
		ip, bits := c.parsePrefix(c.next())
		if ip != nil {
			a.add(kind, ip)
		}
		return bits
	}
	for c.more() {
		switch word := c.next(); word {
		case "not":
			flags |= unix.FIB_RULE_INVERT
		case "from":
			from = prefix(unix.FRA_SRC)
		case "to":
			to = prefix(unix.FRA_DST)
		case "iif":
			a.add(unix.FRA_IIFNAME, text(c.next()))
		case "oif":
			a.add(unix.FRA_OIFNAME, text(c.next()))
		case "tos":
			tos = c.tos()
		case "fwmark":
			mark, mask, masked := strings.Cut(c.next(), "/")
			a.add(unix.FRA_FWMARK, u32(c.parseNumber(mark, 0, 32)))
			if masked {
				a.add(unix.FRA_FWMASK, u32(c.parseNumber(mask, 0, 32)))
			}
		case "table", "lookup":
			table = c.table()
		case "pref", "priority", "prio":
			a.add(unix.FRA_PRIORITY, u32(c.number()))
		case "proto", "protocol":
			a.add(unix.FRA_PROTOCOL, []byte{c.protocol()})
		case "suppress_prefixlength":
			a.add(unix.FRA_SUPPRESS_PREFIXLEN, u32(c.number()))
		case "ipproto":
			a.add(unix.FRA_IP_PROTO, []byte{byte(c.named(map[string]uint32{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP}))})
		case "sport", "dport":
			low, high, _ := strings.Cut(c.next(), "-")
			a.add(map[string]int{"sport": unix.FRA_SPORT_RANGE, "dport": unix.FRA_DPORT_RANGE}[word],
				u16(uint16(c.parseNumber(low, 10, 16))), u16(uint16(c.parseNumber(cmp.Or(high, low), 10, 16))))
		case "goto":
			action = unix.FR_ACT_GOTO
			a.add(unix.FRA_GOTO, u32(c.number()))
		default:
			action = pick(c, word, map[string]uint8{
				"blackhole": unix.FR_ACT_BLACKHOLE, "unreachable": unix.FR_ACT_UNREACHABLE, "prohibit": unix.FR_ACT_PROHIBIT,
			}, 0)
		}
	}
	if op.kind == unix.RTM_NEWRULE && action == 0 {
		action, table = unix.FR_ACT_TO_TBL, cmp.Or(table, unix.RT_TABLE_MAIN)
	}
	if table != 0 {
		a.add(unix.FRA_TABLE, u32(table))
	}
	c.send(op, []byte{c.familyOrIPv4(), to, from, tos, 0, 0, 0, action}, u32(flags), a)
}
