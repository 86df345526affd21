package netlab

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// tcTarget is a tcmsg and the kind that follows it.
type tcTarget struct {
	index, handle, parent, info uint32
	kind                        string
}

func (c *command) tcTarget() tcTarget {
	var t tcTarget
	for c.more() && t.kind == "" {
		switch word := c.next(); word {
		case "dev":
			t.index = c.dev()
		case "root":
			t.parent = netlink.HANDLE_ROOT
		case "parent":
			t.parent = c.tcHandle()
		case "handle", "classid":
			t.handle = c.tcHandle()
		case "prio", "pref":
			t.info |= c.number() << 16
		case "protocol":
			protocol := c.named(map[string]uint32{"all": unix.ETH_P_ALL, "ip": unix.ETH_P_IP, "ipv6": unix.ETH_P_IPV6})
			t.info |= uint32(nl.Swap16(uint16(protocol)))
		default:
			t.kind = word
		}
	}
	return t
}

func (c *command) tcHandle() uint32 {
	major, minor, _ := strings.Cut(c.next(), ":")
	return c.parseNumber(cmp.Or(major, "0"), 16, 16)<<16 | c.parseNumber(cmp.Or(minor, "0"), 16, 16)
}

func (c *command) tcSend(op operation, t tcTarget, options []byte) {
	if c.more() {
		c.unknown(c.next())
	}
	var a attrs
	if t.kind != "" {
		a.add(nl.TCA_KIND, text(t.kind))
	}
	if options != nil {
		a.add(nl.TCA_OPTIONS, options)
	}
	c.send(op, u32(0, t.index, t.handle, t.parent, t.info), a)
}

// quantities reads "rate 1mbit burst 32k" and the like into bytes, bytes a
// second and microseconds.
func (c *command) quantities(keys ...string) map[string]uint32 {
	sizes := map[string]float64{"": 1, "b": 1, "k": 1 << 10, "kb": 1 << 10, "m": 1 << 20, "mb": 1 << 20, "kbit": 1 << 7, "mbit": 1 << 17}
	rates := map[string]float64{"bit": 1. / 8, "kbit": 1e3 / 8, "mbit": 1e6 / 8, "gbit": 1e9 / 8}
	units := map[string]map[string]float64{
		"burst": sizes, "limit": sizes, "rate": rates, "ceil": rates, "latency": {"us": 1, "ms": 1e3, "s": 1e6},
	}
	values := map[string]uint32{}
	for c.more() && slices.Contains(keys, c.words[0]) {
		key, word := c.next(), strings.ToLower(c.next())
		unit := strings.TrimLeft(word, "0123456789")
		values[key] = uint32(float64(c.parseNumber(strings.TrimSuffix(word, unit), 10, 32)) * pick(c, unit, units[key], 0))
	}
	return values
}

func rateSpec(rate uint32) []byte {
	return append([]byte{0, nl.LINKLAYER_ETHERNET, 0, 0, 0, 0, 0, 0}, u32(rate)...)
}

// ticks is the time that size takes at rate, in the scheduler's 64 ns units.
func ticks(size, rate uint32) uint32 {
	return uint32(uint64(size) * uint64(time.Second) / 64 / uint64(max(rate, 1)))
}

func (c *command) qdisc() {
	op, t := c.verb(unix.RTM_NEWQDISC), c.tcTarget()
	var options attrs
	switch t.kind {
	case "ingress", "clsact":
		t.parent, t.handle = netlink.HANDLE_INGRESS, 0xffff0000
	case "pfifo", "bfifo":
		if limit, ok := c.quantities("limit")["limit"]; ok {
			options = u32(limit)
		}
	case "tbf":
		q := c.quantities("rate", "burst", "limit", "latency")
		limit := cmp.Or(q["limit"], uint32(uint64(q["rate"])*uint64(q["latency"])/1e6)+q["burst"])
		options.add(nl.TCA_TBF_PARMS, rateSpec(q["rate"]), make([]byte, 12), u32(limit, ticks(q["burst"], q["rate"]), 0))
		options.add(nl.TCA_TBF_BURST, u32(q["burst"]))
	case "htb":
		const version, rateToQuantum = 3, 10
		var class uint32
		if c.accept("default") {
			class = c.parseNumber(c.next(), 16, 16)
		}
		options.add(nl.TCA_HTB_INIT, u32(version, rateToQuantum, class, 0, 0))
	}
	c.tcSend(op, t, options)
}

func (c *command) class() {
	op, t := c.verb(unix.RTM_NEWTCLASS), c.tcTarget()
	var options attrs
	if t.kind == "htb" {
		q := c.quantities("rate", "ceil", "burst")
		rate, ceil, burst := q["rate"], cmp.Or(q["ceil"], q["rate"]), cmp.Or(q["burst"], 1600)
		options.add(nl.TCA_HTB_PARMS, rateSpec(rate), rateSpec(ceil), u32(ticks(burst, rate), ticks(burst, ceil), 0, 0, 0))
	}
	c.tcSend(op, t, options)
}

func (c *command) filter() {
	op, t := c.verb(unix.RTM_NEWTFILTER), c.tcTarget()
	if parent, ok := map[string]uint32{"ingress": netlink.HANDLE_MIN_INGRESS, "egress": netlink.HANDLE_MIN_EGRESS}[t.kind]; ok {
		index := t.index
		t = c.tcTarget()
		t.index, t.parent = index, parent
	}
	if op.kind == unix.RTM_NEWTFILTER && t.info&0xffff == 0 {
		t.info |= uint32(nl.Swap16(unix.ETH_P_ALL))
	}
	var options attrs
	if t.kind == "u32" && c.accept("match") {
		c.expect("u32")
		value, mask := c.number(), c.number()
		var offset uint32
		if c.accept("at") {
			offset = c.number()
		}
		key := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, mask), value&mask)
		options.add(nl.TCA_U32_SEL, []byte{nl.TC_U32_TERMINAL, 0, 1, 0}, u32(0, 0, 0), key, u32(offset, 0))
		if c.accept("flowid") || c.accept("classid") {
			options.add(nl.TCA_U32_CLASSID, u32(c.tcHandle()))
		}
	}
	c.tcSend(op, t, options)
}
