package oracle

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func (r *reader) readAddresses() {
	const ifaProto = 11
	lifetime := func(b []byte) string {
		if u32(b) == math.MaxUint32 {
			return "forever"
		}
		return "finite"
	}
	known := fields{
		unix.IFA_ADDRESS:     {"address", ip},
		unix.IFA_LOCAL:       {"local", ip},
		unix.IFA_BROADCAST:   {"brd", ip},
		unix.IFA_LABEL:       {"label", text},
		unix.IFA_FLAGS:       {"flags", bits},
		unix.IFA_RT_PRIORITY: {"metric", number},
		ifaProto:             {"proto", number},
		unix.IFA_CACHEINFO:   {"preferred/valid", func(b []byte) string { return lifetime(b) + "/" + lifetime(b[4:]) }},
	}
	order := map[string][]string{}
	for _, m := range r.dump(unix.RTM_GETADDR, make([]byte, unix.SizeofIfAddrmsg)) {
		attrs, where := m[unix.SizeofIfAddrmsg:], r.dev(m[4:])+" "+family(m[0])
		local := find(attrs, unix.IFA_LOCAL)
		if local == nil {
			local = find(attrs, unix.IFA_ADDRESS)
		}
		prefix := fmt.Sprintf("%s/%d", ip(local), m[1])
		if !r.note("address", where, prefix, "scope="+number(m[3:4]), known.all(attrs)) {
			continue
		}
		order[where] = append(order[where], prefix)
		if m[2]&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == unix.IFA_F_TENTATIVE && r.links[u32(m[4:])].flags&unix.IFF_RUNNING != 0 {
			r.busy = append(r.busy, prefix+" is tentative")
		}
	}
	r.noteOrder("address-order", order)
}

func (r *reader) noteOrder(kind string, order map[string][]string) {
	for key, members := range order {
		if len(members) > 1 {
			r.note(kind, key+":", strings.Join(members, ", "))
		}
	}
}

func (r *reader) routeFields() fields {
	const rtaNexthopID = 30
	metrics := fields{
		unix.RTAX_LOCK: {"lock", bits}, unix.RTAX_MTU: {"mtu", number}, unix.RTAX_ADVMSS: {"advmss", number},
		unix.RTAX_INITCWND: {"initcwnd", number}, unix.RTAX_CC_ALGO: {"congctl", text},
	}
	return fields{
		unix.RTA_PAD: {},
		// These are noted on their own.
		unix.RTA_DST: {}, unix.RTA_TABLE: {}, unix.RTA_PRIORITY: {}, unix.RTA_MULTIPATH: {},

		unix.RTA_SRC:     {"from", ip},
		unix.RTA_OIF:     {"dev", r.dev},
		unix.RTA_IIF:     {"iif", r.dev},
		unix.RTA_GATEWAY: {"via", ip},
		unix.RTA_VIA:     {"via", func(b []byte) string { return ip(b[2:]) }},
		unix.RTA_PREFSRC: {"src", ip},
		unix.RTA_PREF:    {"pref", number},
		unix.RTA_METRICS: {"metrics", metrics.nested},
		rtaNexthopID:     {"nhid", number},
		unix.RTA_CACHEINFO: {"expires", func(b []byte) string {
			if u32(b[8:]) == 0 {
				return ""
			}
			return "finite"
		}},
	}
}

func (r *reader) readRoutes() {
	known := r.routeFields()
	rivals := map[string][]string{}
	for _, af := range []uint8{unix.AF_INET, unix.AF_INET6} {
		for _, m := range r.dump(unix.RTM_GETROUTE, append([]byte{af}, make([]byte, unix.SizeofRtMsg-1)...)) {
			attrs := m[unix.SizeofRtMsg:]
			if m[0] != af || u32(m[8:])&unix.RTM_F_CLONED != 0 {
				continue
			}
			metric := "0"
			if b := find(attrs, unix.RTA_PRIORITY); b != nil {
				metric = number(b)
			}
			key := fmt.Sprintf("%s %s/%d table=%s metric=%s tos=%d",
				family(af), ip(find(attrs, unix.RTA_DST)), m[1], number(find(attrs, unix.RTA_TABLE)), metric, m[3])
			rest := fmt.Sprintf("%s type=%d proto=%d scope=%d flags=%s", known.all(attrs), m[7], m[5], m[6], bits(m[8:]))
			if m[2] != 0 {
				rest += " fromlen=" + number(m[2:3])
			}
			paths := r.paths(find(attrs, unix.RTA_MULTIPATH), known)
			if af == unix.AF_INET6 {
				slices.Sort(paths) // Each is a route of its own, listed by age.
			}
			rest = strings.TrimSpace(rest + " " + strings.Join(paths, " "))
			if r.note("route", key, rest) && af == unix.AF_INET {
				rivals[key] = append(rivals[key], rest)
			}
		}
	}
	for key, routes := range rivals {
		if len(routes) > 1 {
			r.note("route-first", key, routes[0])
		}
	}
}

func (r *reader) paths(b []byte, known fields) []string {
	var paths []string
	for ; len(b) >= unix.SizeofRtNexthop; b = b[u16(b):] {
		paths = append(paths, fmt.Sprintf("nexthop{dev=%s weight=%d flags=%#x %s}",
			r.dev(b[4:]), int(b[3])+1, b[2], known.all(b[unix.SizeofRtNexthop:u16(b)])))
	}
	return paths
}

func (r *reader) readNexthops() {
	const headerSize, nhaResGroup, resPad, resUnbalancedTime = 8, 12, 0, 4
	known := fields{
		unix.NHA_ID:      {"id", number},
		unix.NHA_OIF:     {"dev", r.dev},
		unix.NHA_GATEWAY: {"via", ip},
		nhaResGroup:      {"resilient", fields{resPad: {}, resUnbalancedTime: {}}.nested},
		unix.NHA_GROUP: {"group", func(b []byte) string {
			var members []string
			for m := range slices.Chunk(b, 8) {
				members = append(members, fmt.Sprintf("%d,%d", u32(m), int(m[5])<<8+int(m[4])+1))
			}
			return strings.Join(members, "/")
		}},
	}
	for _, m := range r.dump(unix.RTM_GETNEXTHOP, make([]byte, headerSize)) {
		r.note("nexthop", known.all(m[headerSize:]), family(m[0]), "scope="+number(m[1:2]), "proto="+number(m[2:3]), "flags="+bits(m[4:]))
	}
}

func (r *reader) readRules() {
	known := fields{
		unix.FRA_PAD: {}, unix.FRA_PRIORITY: {}, unix.FRA_SRC: {}, unix.FRA_DST: {},
		unix.FRA_IIFNAME:  {"iif", text},
		unix.FRA_OIFNAME:  {"oif", text},
		unix.FRA_FWMARK:   {"fwmark", bits},
		unix.FRA_FWMASK:   {"fwmask", bits},
		unix.FRA_TABLE:    {"table", number},
		unix.FRA_PROTOCOL: {"proto", number},
		unix.FRA_SUPPRESS_PREFIXLEN: {"suppress_prefixlength", func(b []byte) string {
			if u32(b) == math.MaxUint32 {
				return ""
			}
			return number(b)
		}},
	}
	order := map[string][]string{}
	for _, m := range r.dump(unix.RTM_GETRULE, make([]byte, unix.SizeofRtMsg)) {
		attrs, pref := m[unix.SizeofRtMsg:], "0"
		if b := find(attrs, unix.FRA_PRIORITY); b != nil {
			pref = number(b)
		}
		key := family(m[0]) + " pref=" + pref
		rest := fmt.Sprintf("from=%s/%d to=%s/%d %s tos=%d action=%d flags=%s",
			ip(find(attrs, unix.FRA_SRC)), m[2], ip(find(attrs, unix.FRA_DST)), m[1], known.all(attrs), m[3], m[7], bits(m[8:]))
		if r.note("rule", key, rest) {
			order[key] = append(order[key], rest)
		}
	}
	r.noteOrder("rule-order", order)
}

func (r *reader) readNeighbours() {
	known := fields{
		unix.NDA_CACHEINFO: {}, unix.NDA_PROBES: {},
		unix.NDA_DST: {"to", ip}, unix.NDA_LLADDR: {"lladdr", mac},
	}
	request := make([]byte, unix.SizeofNdMsg)
	for _, m := range r.dump(unix.RTM_GETNEIGH, request) {
		if u16(m[8:])&unix.NUD_PERMANENT != 0 {
			r.note("neighbour", r.dev(m[4:]), known.all(m[unix.SizeofNdMsg:]), "flags="+number(m[10:11]))
		}
	}
	request[10] = unix.NTF_PROXY
	for _, m := range r.dump(unix.RTM_GETNEIGH, request) {
		r.note("proxy", r.dev(m[4:]), known.all(m[unix.SizeofNdMsg:]), "flags="+number(m[10:11]))
	}
}
