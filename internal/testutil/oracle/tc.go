package oracle

import (
	"encoding/hex"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func (r *reader) readQdiscs() {
	configured := map[uint32][]uint32{} // by link, the parents that filters can have
	for _, m := range r.dump(unix.RTM_GETQDISC, make([]byte, nl.SizeofTcMsg)) {
		index, handle, kind := u32(m[4:]), u32(m[8:]), tcKind(m)
		// The kernel attaches its default, which has no handle, when a link first comes up.
		if handle == 0 && (kind == "noqueue" || r.links[index].flags&unix.IFF_UP == 0) {
			continue
		}
		if !r.noteTC("qdisc", m, tcOptions(kind)) || handle == 0 {
			continue
		}
		if kind == "clsact" {
			configured[index] = append(configured[index], netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS)
		} else {
			configured[index] = append(configured[index], handle)
		}
	}
	for index, parents := range configured {
		for _, m := range r.dump(unix.RTM_GETTCLASS, words(0, index, 0, 0, 0)) {
			// fq_codel and the like list their busy flows as classes without options.
			if find(m[nl.SizeofTcMsg:], nl.TCA_OPTIONS) != nil {
				r.noteTC("class", m, hex.EncodeToString)
				parents = append(parents, u32(m[8:]))
			}
		}
		for _, parent := range parents {
			for _, m := range r.dump(unix.RTM_GETTFILTER, words(0, index, 0, parent, 0)) {
				// Options hold counters, each kind in its own way, so only u32's selector is compared.
				r.noteTC("filter", m, func(b []byte) string {
					shown := fmt.Sprintf("pref:%d,protocol:%#x", u32(m[16:])>>16, nl.Swap16(uint16(u32(m[16:]))))
					if tcKind(m) == "u32" {
						shown += fmt.Sprintf(",match:%x,class:%x", find(b, nl.TCA_U32_SEL), find(b, nl.TCA_U32_CLASSID))
					}
					return shown
				})
			}
		}
	}
}

func tcKind(m []byte) string { return text(find(m[nl.SizeofTcMsg:], nl.TCA_KIND)) }

func (r *reader) noteTC(what string, m []byte, options func([]byte) string) bool {
	const tcaPad = 9
	known := fields{
		nl.TCA_STATS: {}, nl.TCA_XSTATS: {}, nl.TCA_STATS2: {}, nl.TCA_FCNT: {}, tcaPad: {},
		nl.TCA_KIND: {"kind", text}, nl.TCA_OPTIONS: {"options", options},
	}
	return r.note(what, r.dev(m[4:]), "handle="+netlink.HandleStr(u32(m[8:])), "parent="+netlink.HandleStr(u32(m[12:])),
		known.all(m[nl.SizeofTcMsg:]))
}

func tcOptions(kind string) func([]byte) string {
	if kind == "htb" { // tc_htb_glob ends with a packet counter.
		return fields{nl.TCA_HTB_INIT: {"init", func(b []byte) string { return hex.EncodeToString(b[:16]) }}}.nested
	}
	return hex.EncodeToString
}
