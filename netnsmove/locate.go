package netnsmove

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/nic"
)

// identity is how a link is known again, after a pod and the kernel may have
// changed its name, alias, MAC and index.
type identity struct {
	// Physical links come home by themselves when their namespace dies.
	Physical bool `json:"physical,omitempty"`
	// BusDevice and PortName can be read in any namespace and changed in none.
	BusDevice string `json:"busDevice,omitempty"`
	PortName  string `json:"portName,omitempty"`
	// PermanentMAC is set where it has to tell one function's ports apart.
	PermanentMAC string `json:"permanentMAC,omitempty"`
	// Tag is an altname for the length of the loan, where hardware does not suffice.
	Tag string `json:"tag,omitempty"`
	// The rest finds a link whose tag the pod removed.
	Kind      string `json:"kind,omitempty"`
	Parent    int    `json:"parent,omitempty"`
	HostIndex int    `json:"hostIndex,omitempty"`
	PodIndex  int    `json:"podIndex,omitempty"`
}

const tagPrefix = "niclend-"

func newTag() string { return tagPrefix + strings.ToLower(rand.Text()[:12]) }

func isTag(name string) bool { return strings.HasPrefix(name, tagPrefix) }

// spareName is a name that nothing else has, for a link that cannot have its own.
func spareName(tag string) string { return "nl" + strings.TrimPrefix(tag, tagPrefix) }

func identify(link rtnl.Link, d nic.Device) identity {
	id := identity{Kind: link.Kind, Parent: link.Parent, HostIndex: link.Index}
	if id.Physical = d.Kind != nic.KindVirtual && (link.Kind == "" || link.BusDevice != ""); id.Physical {
		id.BusDevice, id.PortName = link.BusDevice, link.PortName
	}
	if d.Port != "" {
		id.PermanentMAC = link.PermMAC.String()
	}
	if id.BusDevice == "" || d.Port != "" {
		id.Tag = newTag()
	}
	return id
}

// mark gives a link the tag, if it needs one, and takes it from any other link there.
func (id identity) mark(p *place, link rtnl.Link) error {
	if id.Tag == "" || slices.Contains(link.AltNames, id.Tag) {
		return nil
	}
	err := p.nl.AddAltName(link.Index, id.Tag)
	if errors.Is(err, unix.EEXIST) {
		if other, _ := p.nl.LinkByName(id.Tag); p.nl.DeleteAltName(other.Index, id.Tag) == nil {
			err = p.nl.AddAltName(link.Index, id.Tag)
		}
	}
	if err != nil {
		return fmt.Errorf("add altname %s: %w", id.Tag, err)
	}
	return nil
}

// could reports whether link is of the right hardware or kind.
func (id identity) could(link rtnl.Link) bool {
	if id.BusDevice == "" {
		return link.Kind == id.Kind
	}
	// An InfiniBand partition shows its parent's hardware.
	return link.BusDevice == id.BusDevice && link.PortName == id.PortName && (link.Parent == 0 || link.Parent == link.Index) &&
		(id.PermanentMAC == "" || link.PermMAC.String() == id.PermanentMAC)
}

// in finds the link in a namespace. index is the one it is known to have there, or zero.
func (id identity) in(p *place, index int) (rtnl.Link, bool) {
	if index != 0 {
		if link, err := p.nl.LinkByIndex(index); err == nil && id.could(link) && (id.Parent == 0 || id.Physical || link.Parent == id.Parent) {
			return link, true
		}
	}
	if id.Tag != "" {
		for _, name := range []string{id.Tag, spareName(id.Tag)} {
			if link, err := p.nl.LinkByName(name); err == nil && id.could(link) {
				return link, true
			}
		}
	}
	if id.BusDevice != "" {
		links, _ := p.nl.Links()
		if i := slices.IndexFunc(links, id.could); i >= 0 {
			return links[i], true
		}
	}
	return rtnl.Link{}, false
}

// whereabouts is the result of looking for a loan's link.
type whereabouts struct {
	// pod is the loan's namespace, if it could be opened.
	pod *place
	// at is where the link is: pod, the host, or a third namespace. It is nil if
	// the link was not found, and then gone says that it no longer exists.
	at    *place
	link  rtnl.Link
	gone  bool
	third *place
}

func (w whereabouts) close() {
	w.pod.close()
	w.third.close()
}

// locate looks in the pod and at home. Unless told to be quick about a physical
// link, which is most likely on its way home, it then looks everywhere.
func (c *call) locate(ctx context.Context, r *record, quick bool) (w whereabouts, err error) {
	if r.HostNetnsID != c.home.id {
		return w, errOtherHost(r)
	}
	if w.pod, err = r.openPod(); err != nil || r.Link == (identity{}) {
		w.gone = err == nil
		return w, err
	}
	var found bool
	if w.pod != nil {
		if w.link, found = r.Link.in(w.pod, r.Link.PodIndex); found {
			w.at = w.pod
			return w, nil
		}
	}
	if err = c.lookAtHome(ctx, r, &w); err != nil || w.at != nil || r.Link.Physical && (quick || w.gone) || r.Phase == PhaseReserved {
		return w, err
	}
	c.home.nl.AwaitMoves()
	for handle := range namespace.All() {
		p, err := newPlace(handle)
		if err != nil {
			continue // one that this process may not enter
		}
		index, isPod := 0, p.id == r.NetnsID && w.pod == nil
		if isPod {
			index, w.pod = r.Link.PodIndex, p
		}
		if p.id != c.home.id {
			if w.link, found = r.Link.in(p, index); found {
				if w.at, w.gone = p, false; !isPod {
					w.third = p
				}
				return w, nil
			}
		}
		if !isPod {
			p.close()
		}
	}
	c.home.nl.AwaitMoves()
	err = c.lookAtHome(ctx, r, &w) // it may have arrived meanwhile
	return w, err
}

func (c *call) lookAtHome(ctx context.Context, r *record, w *whereabouts) error {
	if r.Link.Physical {
		d, err := nic.Find(ctx, nic.Selector{ID: r.Device.ID}, c.nicOptions(c.home))
		if w.gone = errors.Is(err, nic.ErrNotFound); err != nil && !w.gone {
			return err
		}
		if link, err := c.home.nl.LinkByIndex(d.Index); d.Index != 0 && err == nil {
			w.at, w.link = c.home, link
		}
		return nil
	}
	link, found := r.Link.in(c.home, 0)
	if !found {
		// Another loan's link may have come home under this one's index.
		link, found = r.Link.in(c.home, r.Link.HostIndex)
		found = found && !slices.ContainsFunc(link.AltNames, isTag)
	}
	if w.gone = !found; found {
		w.at, w.link = c.home, link
	}
	return nil
}

// isOver reports whether a loan needs ending though its owner has not asked: it
// was interrupted, its namespace is gone, or its link is at home or no more.
func (c *call) isOver(ctx context.Context, r *record) (bool, error) {
	if r.Phase != PhaseLent {
		return r.Phase != PhaseReserved, nil
	}
	handle := r.openNetns()
	if handle == nil {
		return true, nil
	}
	handle.Close()
	if r.Link == (identity{}) {
		return false, nil
	}
	w, err := c.locate(ctx, r, true)
	defer w.close()
	return err == nil && (w.gone || w.at == c.home), err
}
