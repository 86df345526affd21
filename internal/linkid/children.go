package linkid

import (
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
// namespace, host. The kernel does not list a link's children, so each namespace
// has to be asked.
func ChildrenIn(conn *rtnl.Conn, host *namespace.Handle) ([]rtnl.Link, error) {
	links, err := conn.Links()
	links = slices.DeleteFunc(links, func(l rtnl.Link) bool { return !l.ParentElsewhere || l.Lower() == 0 })
	if len(links) == 0 {
		return nil, err
	}
	hostID, err := conn.NetnsID(host.Fd())
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(links, func(l rtnl.Link) bool { return int(l.ParentNetnsID) != hostID }), nil
}
