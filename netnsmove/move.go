package netnsmove

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
)

// move sends a link to another namespace and gives it its name and alias there,
// in one message: the kernel waits about 16 ms for each move, and udev would act
// on a passing name. The link gets the given index if that is free.
//
// After an error the link may be in either namespace.
func move(from *place, link rtnl.Link, to *place, as ipstate.Link, index int, tag string) (rtnl.Link, error) {
	// An altname that the target has in any form stops a move.
	for _, name := range link.AltNames {
		if name != tag && (!slices.Contains(as.AltNames, name) || name == as.Name || to.has(name, 0)) {
			if err := from.nl.DeleteAltName(link.Index, name); err != nil {
				return link, fmt.Errorf("remove altname %s: %w", name, err)
			}
		}
	}
	attrs := rtnl.Attrs{}.PutU32(unix.IFLA_NET_NS_FD, uint32(to.handle.Fd())).
		PutString(unix.IFLA_IFNAME, as.Name).Put(unix.IFLA_IFALIAS, []byte(as.Alias))
	if index != 0 && index != link.Index {
		if _, err := to.nl.LinkByIndex(index); errors.Is(err, unix.ENODEV) {
			attrs = attrs.PutU32(unix.IFLA_NEW_IFINDEX, uint32(index))
		}
	}
	if err := from.nl.SetLink(link.Index, attrs); err != nil {
		return link, fmt.Errorf("move %s as %s: %w", link.Name, as.Name, err)
	}
	return to.nl.LinkByName(as.Name)
}
