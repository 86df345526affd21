package linkid

import (
	"bytes"
	"slices"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
)

// Child identifies a link that rests on one of the host's from another namespace,
// as a macvlan does. Its JSON is part of the record format.
type Child struct {
	Netns namespace.ID `json:"netnsID"`
	Index int          `json:"index"`
}

// ChildrenIn returns the links in conn's namespace that rest on a link of another
// namespace, host, to which hostConn belongs. The kernel does not list a link's
// children, so each namespace has to be asked.
func ChildrenIn(conn, hostConn *rtnl.Conn, host *namespace.Handle) ([]rtnl.Link, error) {
	links, err := conn.Links()
	if err != nil {
		return nil, err
	}
	partitions, err := partitionsAmong(links, hostConn)
	if err != nil {
		return nil, err
	}
	links = slices.DeleteFunc(links, func(l rtnl.Link) bool { return !l.ParentElsewhere || l.Lower() == 0 || portGUID(l) != nil })
	if len(links) == 0 {
		return partitions, nil
	}
	hostID, err := conn.NetnsID(host.Fd())
	if err != nil {
		return nil, err
	}
	return append(partitions, slices.DeleteFunc(links, func(l rtnl.Link) bool { return int(l.ParentNetnsID) != hostID })...), nil
}

// partitionsAmong picks the IPoIB partitions of the host's links, and fills in their parent.
// The kernel does not say in which namespace that is, but the two share their port's GUID.
func partitionsAmong(links []rtnl.Link, hostConn *rtnl.Conn) (partitions []rtnl.Link, err error) {
	if !slices.ContainsFunc(links, func(l rtnl.Link) bool { return portGUID(l) != nil }) {
		return nil, nil
	}
	parents, err := hostConn.Links()
	if err != nil {
		return nil, err
	}
	parents = slices.DeleteFunc(parents, func(l rtnl.Link) bool { return portGUID(l) == nil || l.Lower() != 0 })
	for _, link := range links {
		if i := slices.IndexFunc(parents, func(p rtnl.Link) bool { return bytes.Equal(portGUID(p), portGUID(link)) }); i >= 0 {
			link.Parent, link.ParentElsewhere = parents[i].Index, true
			partitions = append(partitions, link)
		}
	}
	return partitions, nil
}

// portGUID returns the end of an IPoIB link's address, and nil for any other link.
func portGUID(l rtnl.Link) []byte {
	const addressLen, guidLen = 20, 8
	if l.Kind != "ipoib" || len(l.MAC) != addressLen {
		return nil
	}
	return l.MAC[addressLen-guidLen:]
}
