package nri

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/nriconn"
	"github.com/niclend/niclend/internal/namespace"
)

// Reasons of pod events.
const (
	reasonApplied = "NetworkProfilesApplied"
	reasonWaiting = "NetworkProfileWaiting"
	reasonFailed  = "NetworkProfileFailed"
)

var errHostNetwork = errors.New("the pod is in the node's network namespace")

// sandbox is a running pod. It holds nothing open between updates: a descriptor
// would keep a dead pod's namespace alive, and its NICs in it.
type sandbox struct {
	id    string
	pod   kube.Pod
	netns string

	ips      atomic.Pointer[[]string] // the last that the runtime gave; never nil
	stopped  atomic.Bool
	admitted atomic.Bool // it has had all its profiles at some time
	settled  atomic.Bool // its last update left nothing to do

	busy     chan struct{} // a lock that a deadline can give up on; guards the rest
	identity identity
	netnsID  namespace.ID
	// applied is in force. It is nil while that is not known.
	applied  set
	saved    []byte // the record as last read or written
	reported string // the last event
}

func newSandbox(pod *api.PodSandbox) *sandbox {
	s := &sandbox{
		id:       pod.GetId(),
		pod:      kube.Pod{Namespace: pod.GetNamespace(), Name: pod.GetName(), UID: pod.GetUid()},
		netns:    nriconn.Netns(pod),
		identity: newIdentity(pod.GetLabels(), pod.GetAnnotations()),
		busy:     make(chan struct{}, 1),
	}
	s.ips.Store(new(pod.GetIps()))
	return s
}

func (s *sandbox) lock(ctx context.Context) error {
	select {
	case s.busy <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for an earlier update of the pod: %w", ctx.Err())
	}
}

func (s *sandbox) unlock() { <-s.busy }

// outcome is how an update ended.
type outcome struct {
	profiles int   // how many are in force
	waiting  error // routes wait for an interface
	err      error // what is not in force
}

// update brings a sandbox up to date. In the background, failures become events;
// in an NRI request, kubelet makes one of the refusal.
func (p *Plugin) update(ctx context.Context, s *sandbox, background bool) outcome {
	if err := s.lock(ctx); err != nil {
		return outcome{err: err}
	}
	defer s.unlock()
	unlock, lockErr := p.records.lock(ctx, s.id)
	if lockErr == nil {
		defer unlock()
	}
	if s.stopped.Load() {
		return outcome{}
	}
	start := time.Now()
	// A pod is changed only with its record locked and read.
	o := outcome{err: errors.Join(lockErr, p.load(s))}
	if current, ok := p.source.identity(s.pod); ok {
		s.identity = current
	}
	before := s.applied
	switch {
	case o.err == nil:
		o = p.configureAndSave(ctx, s)
	case p.hasNoProfile(ctx, s):
		s.admitted.Store(true) // The pod may start. The error only brings another try.
		return o
	}
	if s.stopped.Load() {
		return o
	}
	s.settled.Store(o.err == nil && o.waiting == nil)

	changed := !s.applied.equal(before)
	if changed || o.err != nil {
		p.metrics.Observe("profiles", start, o.err)
	}
	if o.err == nil || background && !errors.Is(ctx.Err(), context.Canceled) {
		p.report(s, o, changed)
	}
	return o
}

// hasNoProfile reports whether a pod is known to want no profile, and not known to have any.
func (p *Plugin) hasNoProfile(ctx context.Context, s *sandbox) bool {
	if len(s.applied) > 0 || len(s.identity.Named) > 0 {
		return false
	}
	wanted, err := p.source.wanted(ctx, s.pod.Namespace, s.identity, s.applied)
	return err == nil && len(wanted) == 0
}

// configureAndSave records what configure has done. A record that cannot be
// written fails only a pod that has profiles.
func (p *Plugin) configureAndSave(ctx context.Context, s *sandbox) outcome {
	o := p.configure(ctx, s)
	o.profiles = len(s.applied)
	if s.stopped.Load() {
		return o
	}
	if err := p.save(s, s.admitted.Load() || o.err == nil); err != nil && o.profiles > 0 {
		o.err = errors.Join(o.err, err)
	} else if err != nil {
		p.log.Warn("cannot write a record", "pod", s.pod, "error", err)
	}
	if o.err == nil {
		s.admitted.Store(true)
	}
	return o
}

// configure changes the pod's namespace and s.applied.
func (p *Plugin) configure(ctx context.Context, s *sandbox) outcome {
	wanted, err := p.source.wanted(ctx, s.pod.Namespace, s.identity, s.applied)
	if err != nil {
		return outcome{err: err}
	}
	tooMany := s.identity.check()
	if len(wanted) == 0 && len(s.applied) == 0 && s.applied != nil {
		return outcome{err: tooMany}
	}
	ns, err := s.open()
	switch {
	case errors.Is(err, errHostNetwork):
		return outcome{}
	case err != nil && len(wanted) == 0 && len(s.applied) == 0:
		return outcome{err: tooMany}
	case err != nil:
		return outcome{err: wanted.blame(err)}
	}
	defer ns.Close()
	node, err := nodeAddresses(*s.ips.Load())
	if err != nil && len(wanted) > 0 {
		return outcome{err: wanted.blame(err)}
	}
	c := change{lender: p.lender, ns: ns, node: node, admitted: s.admitted.Load()}
	if tooMany != nil {
		c.problems = append(c.problems, tooMany)
	}
	// A change that has begun is finished, so that no profile is blamed for a deadline.
	s.applied = c.apply(context.WithoutCancel(ctx), s.applied, wanted)
	return outcome{waiting: c.waiting, err: errors.Join(c.problems...)}
}

// open opens the pod's namespace, and no other: a path under /proc can come to
// mean another process's.
func (s *sandbox) open() (*namespace.Handle, error) {
	host, err := namespace.Open("")
	if err != nil {
		return nil, err
	}
	defer host.Close()
	ns, err := namespace.Open(s.netns)
	if err != nil {
		return nil, err
	}
	id, err := ns.ID()
	switch {
	case err != nil:
	case s.netnsID != namespace.ID{} && s.netnsID != id:
		err = fmt.Errorf("%s is no longer the pod's namespace", s.netns)
	case ns.Is(host):
		err = errHostNetwork
	default:
		s.netnsID = id
		return ns, nil
	}
	ns.Close()
	return nil, err
}

// nodeAddresses returns the addresses from which kubelet probes a pod. They are
// whatever the node's routes choose, often a bridge's and not the node IP.
func nodeAddresses(podIPs []string) (addrs []netip.Addr, _ error) {
	for _, text := range podIPs {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			continue
		}
		// Connecting a UDP socket looks up the route and sends nothing.
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 9)))
		if isOutOfResources(err) {
			return nil, fmt.Errorf("find the address that kubelet probes from: %w", err)
		} else if err != nil {
			continue // kubelet cannot reach it either
		}
		addrs = append(addrs, conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone(""))
		_ = conn.Close()
	}
	return addrs, nil
}

func isOutOfResources(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EAGAIN}, errno)
}

// load picks up where another process left off. A record that is missing or
// damaged leaves s.applied as it is, which after a restart is unknown.
func (p *Plugin) load(s *sandbox) error {
	data, err := p.records.dir.Read(s.id)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		s.saved = nil
		return nil
	case err != nil:
		return err
	case bytes.Equal(data, s.saved):
		return nil
	}
	s.saved = data
	rec, applied, err := parseRecord(data)
	if err != nil {
		p.log.Warn("cannot read a pod's last good profiles", "pod", s.pod, "record", p.records.dir.Path(s.id), "error", err)
		return nil
	}
	s.identity, s.applied = rec.Identity, applied
	s.admitted.Store(s.admitted.Load() || rec.Admitted)
	return nil
}

func (p *Plugin) save(s *sandbox, admitted bool) error {
	if s.applied == nil {
		return nil
	}
	rec := record{Format: recordFormat, Admitted: admitted, Identity: s.identity, Profiles: map[string]json.RawMessage{}}
	for name, profile := range s.applied {
		rec.Profiles[name] = json.RawMessage(profile.spec)
	}
	data, err := json.Marshal(rec)
	if err == nil && !bytes.Equal(data, s.saved) {
		err = p.records.dir.Write(s.id, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("record the pod's profiles: %w", err)
	}
	s.saved = data
	return nil
}

// report raises an event when there is news.
func (p *Plugin) report(s *sandbox, o outcome, changed bool) {
	var reason, trouble string
	switch {
	case o.err != nil:
		reason, trouble = reasonFailed, strings.ReplaceAll(o.err.Error(), "\n", "; ")
	case o.waiting != nil:
		reason, trouble = reasonWaiting, "routes wait for their interface: "+strings.ReplaceAll(o.waiting.Error(), "\n", "; ")
	}
	switch {
	case trouble != "" && trouble != s.reported:
		p.log.Warn("profiles are not fully in force", "pod", s.pod, "cause", trouble)
		p.events.Warn(s.pod, reason, trouble)
	case trouble == "" && (changed || s.reported != ""):
		p.log.Info("applied profiles", "pod", s.pod, "profiles", s.applied.names())
		p.events.Note(s.pod, reasonApplied, fmt.Sprintf("profiles in force: %v", s.applied.names()))
	}
	s.reported = trouble
}
