package ipstate

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// decode keeps the attributes that it does not know in Extra.
func (t *routeTable) decode(m rtnl.Route) (Route, error) {
	r := Route{Destination: m.Dst(), TOS: m[3], Protocol: m[5], Scope: m[6], Type: m.Type()}
	var extra rtnl.Attrs
	for kind, v := range m.Attrs().All {
		switch kind {
		case unix.RTA_DST, unix.RTA_OIF, unix.RTA_MULTIPATH, unix.RTA_GATEWAY, unix.RTA_VIA,
			unix.RTA_FLOW, unix.RTA_ENCAP, unix.RTA_ENCAP_TYPE, unix.RTA_PAD:
		case unix.RTA_SRC:
			r.From = rtnl.Prefix(m[0], v, m[2])
		case unix.RTA_PREFSRC:
			r.Source = rtnl.Addr(v)
		case unix.RTA_TABLE:
			r.Table = rtnl.U32(v)
		case unix.RTA_PRIORITY:
			r.Metric = rtnl.U32(v)
		case unix.RTA_PREF:
			r.Preference = rtnl.U8(v)
		case rtnl.RTANexthopID:
			r.NexthopID = t.nexthopID(rtnl.U32(v))
		case unix.RTA_CACHEINFO:
			// In hundredths of a second, and negative once it has passed.
			if ticks := int32(rtnl.U32(v[min(8, len(v)):])); ticks != 0 {
				r.Expires = uint32(max(ticks/100, 1))
			}
		case unix.RTA_METRICS:
			r.decodeMetrics(v)
		default:
			extra = extra.Put(kind, v)
		}
	}
	r.Extra = raw(extra)
	if r.NexthopID != 0 {
		return r, nil
	}
	for p := range m.Paths() {
		path, err := t.decodePath(p)
		if err != nil {
			return Route{}, err
		}
		r.Paths = append(r.Paths, path)
	}
	return r, nil
}

func (r *Route) decodeMetrics(metrics rtnl.Attrs) {
	var tuning rtnl.Attrs
	for kind, v := range metrics.All {
		switch kind {
		case unix.RTAX_MTU:
			r.MTU = rtnl.U32(v)
		case unix.RTAX_ADVMSS:
			r.AdvMSS = rtnl.U32(v)
		default:
			tuning = tuning.Put(kind, v)
		}
	}
	r.Tuning = raw(tuning)
}

func (t *routeTable) decodePath(p rtnl.Path) (Path, error) {
	path := Path{Link: t.links.name(p.Link), OnLink: p.Flags&unix.RTNH_F_ONLINK != 0, Weight: p.Weight}
	if p.Flags&unix.RTNH_F_DEAD != 0 {
		link, err := t.links.link(path.Link)
		if err != nil {
			return Path{}, err
		}
		// With ignore_routes_with_linkdown, a path that only lacks carrier is reported as dead too.
		path.Down = link == nil || !link.Up() || link.Carrier()
	}
	var extra rtnl.Attrs
	for kind, v := range p.Attrs.All {
		switch kind {
		case unix.RTA_GATEWAY:
			path.Gateway = rtnl.Addr(v)
		case unix.RTA_VIA:
			path.Gateway = rtnl.Addr(v[min(2, len(v)):])
		case unix.RTA_FLOW, unix.RTA_ENCAP, unix.RTA_ENCAP_TYPE:
			extra = extra.Put(kind, v)
		}
	}
	path.Extra = raw(extra)
	return path, nil
}

func (t *routeTable) encode(r Route) (rtnl.Attrs, error) {
	if !r.Destination.IsValid() {
		return nil, unix.EINVAL
	}
	family := rtnl.Family(r.Destination.Addr())
	paths, pathFlags, err := t.encodePaths(family, r.Paths)
	if err != nil {
		return nil, err
	}
	m := rtnl.Attrs{family, uint8(r.Destination.Bits()), uint8(max(r.From.Bits(), 0)), r.TOS, 0, r.Protocol, r.Scope, r.Type}
	m = append(m, rtnl.Words(pathFlags)...).
		PutAddr(unix.RTA_DST, r.Destination.Addr()).PutAddr(unix.RTA_SRC, r.From.Addr()).PutAddr(unix.RTA_PREFSRC, r.Source).
		PutU32(unix.RTA_TABLE, r.Table).PutU32(unix.RTA_PRIORITY, r.Metric)
	if r.Preference != 0 {
		m = m.PutU8(unix.RTA_PREF, r.Preference)
	}
	m = m.PutNonZero(rtnl.RTANexthopID, t.nexthopID(r.NexthopID)).PutNonZero(unix.RTA_EXPIRES, r.Expires)
	if metrics := r.Tuning.attrs().PutNonZero(unix.RTAX_MTU, r.MTU).PutNonZero(unix.RTAX_ADVMSS, r.AdvMSS); len(metrics) > 0 {
		m = m.Put(unix.RTA_METRICS, metrics)
	}
	return slices.Concat(m, paths, r.Extra.attrs()), nil
}

// encodePaths returns a route's path attributes, and the flags of a lone path.
func (t *routeTable) encodePaths(family uint8, paths []Path) (rtnl.Attrs, uint32, error) {
	var multipath rtnl.Attrs
	for _, p := range paths {
		index, err := t.links.index(p.Link)
		if err != nil {
			return nil, 0, err
		}
		attrs := p.Extra.attrs()
		if p.Gateway.IsValid() && rtnl.Family(p.Gateway) != family {
			attrs = attrs.Put(unix.RTA_VIA, append(binary.NativeEndian.AppendUint16(nil, uint16(rtnl.Family(p.Gateway))), p.Gateway.AsSlice()...))
		} else {
			attrs = attrs.PutAddr(unix.RTA_GATEWAY, p.Gateway)
		}
		if len(paths) == 1 {
			return attrs.PutU32(unix.RTA_OIF, uint32(index)), uint32(p.flags()), nil
		}
		multipath = binary.NativeEndian.AppendUint16(multipath, uint16(unix.SizeofRtNexthop+len(attrs)))
		multipath = slices.Concat(multipath, rtnl.Attrs{p.flags(), uint8(max(p.Weight, 1) - 1)}, rtnl.Words(uint32(index)), attrs)
	}
	if multipath == nil {
		return nil, 0, nil
	}
	return rtnl.Attrs{}.Put(unix.RTA_MULTIPATH, multipath), 0, nil
}

func (p Path) flags() uint8 {
	if p.OnLink {
		return unix.RTNH_F_ONLINK
	}
	return 0
}
