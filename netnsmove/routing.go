package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// routingProtocol marks what SetRouting adds, so that it needs no record.
const routingProtocol = 111

// Routing is a set of routes and rules for any interfaces of a pod, lent or not.
type Routing struct {
	Routes []InterfaceRoute `json:"routes,omitempty"`
	Rules  []Rule           `json:"rules,omitempty"`
}

// InterfaceRoute is a route through a named interface.
type InterfaceRoute struct {
	// Interface is the name of the interface in the pod.
	Interface string `json:"interface"`
	Route     `json:",inline"`
}

// Validate returns a *FieldError for each bad value, joined.
func (r Routing) Validate() error {
	_, _, err := r.parse()
	return err
}

func (r Routing) parse() ([]ipstate.Route, []ipstate.Rule, error) {
	var c checker
	routes := each(&c, "routes", r.Routes, func(field string, in InterfaceRoute) ipstate.Route {
		route := c.route(field, in.Route)
		route.Protocol, route.Paths[0].Link = routingProtocol, c.linkName(field+".interface", in.Interface)
		if route.Paths[0].Link == "" {
			c.fail(field+".interface", "", "is required")
		}
		return route
	})
	rules := slices.Concat(each(&c, "rules", r.Rules, c.rule)...)
	for i := range rules {
		rules[i].Protocol = routingProtocol
	}
	return routes, rules, c.err()
}

// SetRouting makes r the whole of what SetRouting has added to a pod: it adds
// what is new, then removes what earlier calls added and r lacks. It leaves all
// other routes and rules, and refuses the host's namespace. A route with the
// destination, table and metric of another's comes behind it, so use a lower
// metric to prefer one. Calls for one pod must not overlap.
//
// If an interface is absent, the rest is applied and the error matches
// nic.ErrNotFound. After any other error the earlier set is in place.
func (l *Lender) SetRouting(ctx context.Context, netns string, r Routing) error {
	routes, rules, err := r.parse()
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	c, err := l.begin()
	if err != nil {
		return err
	}
	defer c.end()
	pod, err := c.openPod(netns)
	if err != nil {
		return err
	}
	defer pod.close()
	var absent []string
	routes = slices.DeleteFunc(routes, func(r ipstate.Route) bool {
		link, err := pod.nl.LinkByName(r.Paths[0].Link)
		if err != nil || !link.Up() { // one that is down has not been set up yet
			absent = append(absent, r.Paths[0].Link)
			return true
		}
		r.Paths[0].Link = link.Name
		return false
	})
	before, err := viewOf(pod)
	if err != nil {
		return err
	}
	if err := setRouting(pod, before, routes, rules); err != nil {
		now, undoErr := viewOf(pod)
		if undoErr == nil {
			undoErr = setRouting(pod, now, before.setRoutes(), slices.DeleteFunc(before.rules, func(r ipstate.Rule) bool { return r.Protocol != routingProtocol }))
		}
		return errors.Join(err, undoErr)
	}
	if slices.Sort(absent); len(absent) > 0 {
		return fmt.Errorf("%w: the pod has no interface %s that is up", nic.ErrNotFound, strings.Join(slices.Compact(absent), ", "))
	}
	return nil
}

// setRoutes returns SetRouting's routes, one for each path.
func (v view) setRoutes() (routes []ipstate.Route) {
	for _, r := range v.routes {
		for _, path := range r.Paths {
			if path.Weight = 0; r.Protocol == routingProtocol {
				single := r
				single.Paths = []ipstate.Path{path}
				routes = append(routes, single)
			}
		}
	}
	return routes
}

// setRouting changes a pod that is as v shows it.
func setRouting(pod *place, v view, routes []ipstate.Route, rules []ipstate.Rule) error {
	identify := func(r ipstate.Route) string { return fmt.Sprint(r, r.Paths[0].OnLink, r.MTU, r.AdvMSS) }
	stale := map[string]ipstate.Route{}
	for _, r := range v.setRoutes() {
		stale[identify(r)] = r
	}
	// Routes to gateways come before the routes through them.
	slices.SortStableFunc(routes, func(a, b ipstate.Route) int { return a.Paths[0].Gateway.BitLen() - b.Paths[0].Gateway.BitLen() })
	done := map[string]bool{}
	for _, r := range routes {
		// IPv6 would join it with the other's route, and the two could not be parted.
		for r.Destination.Addr().Is6() && slices.ContainsFunc(v.routes, func(o ipstate.Route) bool { return sameSlot(o, r) && o.Protocol != routingProtocol }) {
			r.Metric++
		}
		id := identify(r)
		if _, present := stale[id]; !present && !done[id] {
			if err := addOrAlter(pod, r, stale); err != nil {
				return err
			}
		}
		delete(stale, id)
		done[id] = true
	}
	if err := addRules(pod, rules); err != nil {
		return err
	}
	unwanted := func(r ipstate.Rule) bool { return r.Protocol == routingProtocol && !slices.Contains(rules, r) }
	if err := removeRules(pod, slices.Concat(v.rules, rules), unwanted); err != nil {
		return err
	}
	for _, r := range stale {
		if err := pod.ip.DeleteRoute(r); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// addOrAlter adds a route. IPv6 takes one that differs from a stale one only in
// its options for the same, so that one has to go first.
func addOrAlter(pod *place, r ipstate.Route, stale map[string]ipstate.Route) error {
	err := pod.ip.AddRoute(r)
	for id, old := range stale {
		if errors.Is(err, unix.EEXIST) && sameSlot(old, r) && old.Paths[0].Link == r.Paths[0].Link && old.Paths[0].Gateway == r.Paths[0].Gateway {
			delete(stale, id)
			if err = pod.ip.DeleteRoute(old); err == nil {
				err = pod.ip.AddRoute(r)
			}
		}
	}
	return err
}
