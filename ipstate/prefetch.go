package ipstate

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// Prefetched is a part of a link's state, for CaptureOptions.
type Prefetched struct{ state State }

// Prefetch reads what procfs has on a link, which is half the work of a capture.
// Unlike the rest it can be read while the kernel moves another link. It takes no altname.
func (n *Namespace) Prefetch(link string) (*Prefetched, error) {
	p := &Prefetched{State{Link: Link{Name: link}}}
	err := fs.ErrNotExist
	if link != "" && !strings.Contains(link, "/") {
		_ = n.dialEthtool() // the capture needs it too, and reports a failure
		if err = n.readProc(link, &p.state, sysctlTrees()...); len(p.state.Sysctls) == 0 {
			err = errors.Join(err, fs.ErrNotExist)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("link %s: %w", link, err)
	}
	return p, nil
}
