package ipstate

import (
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
)

// bigTable is the number of routes from which IPv4's main table is read in the background.
const bigTable = 1000

func (f foundRoute) inMain() bool { return f.table == unix.RT_TABLE_MAIN }

// everywhere looks at every route of the family. In IPv4 the main and local
// tables share one tree, which a dump of all tables walks twice; so a big main
// table is read beside the others. If the scope may go ahead of that, the
// result has only the link's own routes of the main table, and s.sweep is set.
func (s *scope) everywhere(r routeScan) ([]foundRoute, error) {
	if r.family != unix.AF_INET {
		return r.run(s.nl, 0, 0, nil)
	}
	first, err := s.nl.Spare(s.handle)
	if err != nil {
		return nil, err
	}
	defer first.Close()
	inMain := 0
	before, err := r.run(first, 0, 0, func(g *glance) bool {
		if g.slot.table == unix.RT_TABLE_MAIN {
			inMain++
		}
		return inMain > bigTable
	})
	if err != nil || inMain <= bigTable {
		return before, err
	}
	w, err := s.startSweep(r, nil)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(before, foundRoute.inMain)
	own, err := r.run(s.nl, 0, r.link, nil)
	late, rulesErr := s.lateTables(own)
	for _, table := range late {
		more, tableErr := r.run(s.nl, table, 0, nil)
		others, err = append(others, more...), errors.Join(err, tableErr)
	}
	if err = errors.Join(err, rulesErr); err != nil {
		w.stop()
		return nil, err
	}
	if s.mayGoAhead {
		own = slices.DeleteFunc(own, func(f foundRoute) bool { return !f.inMain() })
		if routes := s.decodeFound(own); s.allWin(routes) {
			w.watch(routes)
			s.sweep = w
			return append(own, others...), nil
		}
	}
	main, err := w.wait()
	return append(main, others...), err
}

// lateTables returns the tables that a dump has after the main one, which goes by
// the last byte of their number. Of those it knows the ones that are in use: a
// rule leads to them, or they have one of the link's routes.
func (s *scope) lateTables(own []foundRoute) (tables []uint32, _ error) {
	rules, err := s.Rules()
	for _, r := range rules {
		tables = append(tables, r.Table)
	}
	for _, f := range own {
		tables = append(tables, f.table)
	}
	slices.Sort(tables)
	return slices.DeleteFunc(slices.Compact(tables), func(table uint32) bool { return uint8(table) <= unix.RT_TABLE_MAIN }), err
}

// sweep is a scan of IPv4's main table in the background.
type sweep struct {
	scope *scope // names the links in what is found
	// watched holds the destinations of the link's own routes. What others have
	// there is kept, since the link's may be gone by the time the scan arrives.
	watched atomic.Pointer[[][4]byte]
	stopped atomic.Bool
	done    chan struct{}
	found   []foundRoute
	err     error
}

func (s *scope) startSweep(r routeScan, own []Route) (*sweep, error) {
	nl, err := rtnl.Dial(s.handle, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	w := &sweep{scope: s, done: make(chan struct{})}
	w.watch(own)
	r.also = func(g *glance) bool { return slices.Contains(*w.watched.Load(), [4]byte(g.slot.destination[:])) }
	go func() {
		defer close(w.done)
		defer nl.Close()
		w.found, w.err = r.run(nl, unix.RT_TABLE_MAIN, 0, func(*glance) bool { return w.stopped.Load() })
	}()
	return w, nil
}

func (w *sweep) watch(own []Route) {
	var destinations [][4]byte
	for _, r := range own {
		destinations = append(destinations, r.Destination.Addr().As4())
	}
	w.watched.Store(&destinations)
}

func (w *sweep) wait() ([]foundRoute, error) {
	<-w.done
	return w.found, w.err
}

// stop ends the scan, if there is one.
func (w *sweep) stop() {
	if w != nil {
		w.stopped.Store(true)
		<-w.done
	}
}
