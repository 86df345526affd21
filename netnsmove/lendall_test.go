package netnsmove_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/internal/testutil/oracle"
	"github.com/niclend/niclend/netnsmove"
)

// newRailNode has three NICs on one subnet, with routes in common and settings of their own.
func newRailNode(t *testing.T) (*node, []netnsmove.Request) {
	n := newNode(t)
	n.NIC("nic1", "192.0.2.20/24", "")
	n.NIC("nic2", "192.0.2.30/24", "")
	n.Host.IP(t, `route add 198.19.0.0/24 nexthop via 192.0.2.1 dev nic1 weight 2 nexthop via 192.0.2.1 dev nic2
		route add 198.19.1.0/24 via 192.0.2.1 dev nic1 src 192.0.2.10; maddr add 01:00:5e:00:01:01 dev nic1
		sysctl ipv4/conf/nic1/arp_filter=1; sysctl ipv6/neigh/nic2/gc_stale_time=77; sysctl ipv6/conf/nic2/stable_secret=2001:db8::1`)
	return n, []netnsmove.Request{n.request("nic0"), n.request("nic1"), n.request("nic2")}
}

func (n *node) lendAll(requests ...netnsmove.Request) []netnsmove.Loan {
	n.t.Helper()
	loans, err := n.LendAll(n.t.Context(), requests)
	must(n.t, err)
	return loans
}

func (n *node) giveBackAll(requests ...netnsmove.Request) {
	n.t.Helper()
	for _, req := range requests {
		n.giveBack(req.Owner)
	}
}

func TestLendAllIsOneLendAfterAnother(t *testing.T) {
	t.Parallel()
	for _, routes := range []int{0, manyRoutes} {
		n, requests := newRailNode(t)
		n.ManyRoutes(routes)
		child := n.request("mgmt0")
		child.Owner.Slot, child.Config.Name, child.Child = "child", "child", &netnsmove.Child{Kind: "macvlan"}
		child.Config.MAC, child.Config.Addresses = "02:00:00:00:00:cc", []string{"192.0.2.40/24"}
		requests = slices.Insert(requests, 1, child)
		restored := n.remember()
		var want []string
		for _, req := range requests {
			want = append(want, fmt.Sprint(n.lend(req).Interface))
		}
		routing := func() oracle.State {
			state, err := oracle.Settle(n.pod.Path)
			must(t, err)
			return slices.DeleteFunc(state, func(fact string) bool { return !strings.HasPrefix(fact, "r") })
		}
		pod, host := routing(), oracle.Remember(t, n.Host.Path)
		n.giveBackAll(requests...)
		restored()

		for range 2 { // the second call repeats the first
			for i, loan := range n.lendAll(requests...) {
				if got := fmt.Sprint(loan.Interface); got != want[i] || loan.Phase != netnsmove.PhaseLent {
					t.Errorf("loan %d is %s as %s, want %s", i, loan.Phase, got, want[i])
				}
			}
		}
		if diff := oracle.Diff(pod, routing()); diff != "" || len(pod) == 0 {
			t.Errorf("the pod's routes and rules differ:\n%s", diff)
		}
		host.Expect(t)
		n.giveBackAll(requests...)
		restored()
	}
}

func TestLendAllLendsNoneIfOneFails(t *testing.T) {
	t.Parallel()
	n, good := newRailNode(t)
	restored, pod := n.remember(), oracle.Remember(t, n.pod.Path)
	for name, c := range map[string]struct {
		spoil func(*netnsmove.Request)
		word  string
	}{
		"a bad value":    {func(r *netnsmove.Request) { r.Config.MTU = -1 }, "mtu"},
		"no namespace":   {func(r *netnsmove.Request) { r.Netns = "/nowhere" }, "/nowhere"},
		"no such NIC":    {func(r *netnsmove.Request) { r.Device.Name = "nic9" }, "nic9"},
		"in the plan":    {func(r *netnsmove.Request) { r.Config.Sysctls = map[string]string{"ipv4.conf.nope": "1"} }, "nope"},
		"after the move": {func(r *netnsmove.Request) { r.Config.Sysctls = map[string]string{"ipv6.conf.hop_limit": "999"} }, "hop_limit"},
	} {
		for i := range good {
			t.Log(name, "at", i)
			requests := slices.Clone(good)
			c.spoil(&requests[i])
			_, err := n.LendAll(t.Context(), requests)
			expectFailedRequest(t, err, i, nil, c.word)
			restored()
			pod.Expect(t)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := n.LendAll(ctx, good)
	expectFailedRequest(t, err, 0, context.Canceled)
	restored()
}

func expectFailedRequest(t *testing.T, err error, index int, target error, words ...string) {
	t.Helper()
	expectError(t, err, target, words...)
	if failed := (*netnsmove.RequestError)(nil); !errors.As(err, &failed) || failed.Index != index {
		t.Errorf("got %#v, want request %d to fail", err, index)
	}
}

func TestRequestsInEachOthersWay(t *testing.T) {
	t.Parallel()
	n, r := newRailNode(t)
	n.Host.IP(t, "route replace default nexthop via 192.0.2.1 dev nic1 nexthop via 192.0.2.1 dev nic2")
	restored := n.remember()
	again, sameOwner, sameName := r[1], r[1], r[1]
	again.Device, sameOwner.Owner, sameName.Config.Name = r[0].Device, r[0].Owner, r[0].Config.Name
	for target, requests := range map[error][]netnsmove.Request{
		netnsmove.ErrBusy: {r[0], again}, netnsmove.ErrInvalid: {r[0], sameOwner}, netnsmove.ErrNameTaken: {r[0], sameName},
		netnsmove.ErrProtected: {r[1], r[2]}, // the second is then the last way out
	} {
		_, err := n.LendAll(t.Context(), requests)
		expectFailedRequest(t, err, 1, target)
		restored()
	}

	n.lend(r[0])
	_, err := n.LendAll(t.Context(), r)
	expectFailedRequest(t, err, 2, netnsmove.ErrProtected)
	if loans := n.loans(); len(loans) != 1 || loans[0].Owner != r[0].Owner {
		t.Errorf("the loan that stood before should stand alone: %+v", loans)
	}
}

func TestLendAllWaitsForCarrierTogether(t *testing.T) {
	t.Parallel()
	n, requests := newRailNode(t)
	n.Switch.IP(t, "link set sw-nic0 down")
	restored := n.remember()
	requests[0].Config.WaitForCarrier = "200ms"
	_, err := n.LendAll(t.Context(), requests)
	expectFailedRequest(t, err, 0, netnsmove.ErrNoCarrier)
	restored()

	requests[0].Config.WaitForCarrier = "30s"
	done := make(chan error)
	go func() {
		_, err := n.LendAll(t.Context(), requests)
		done <- err
	}()
	netlab.Eventually(t, func() error { return n.pod.TryIP("link set net3 up") })
	n.Switch.IP(t, "link set sw-nic0 up")
	must(t, <-done)
}

func TestLendAllReportsTheCauseAndWhatIsLeft(t *testing.T) {
	t.Parallel()
	n, requests := newRailNode(t)
	n.impatient()
	n.Switch.IP(t, "link set sw-nic0 down; link set sw-nic1 down")
	requests[0].Config.WaitForCarrier, requests[1].Config.WaitForCarrier = "30s", "1s"
	done := make(chan error)
	go func() {
		_, err := n.LendAll(t.Context(), requests)
		done <- err
	}()
	netlab.Eventually(t, func() error { return n.Host.TryIP("link add nic0 type bridge") }) // it takes the name
	expectFailedRequest(t, <-done, 1, netnsmove.ErrNoCarrier, "while undoing", "name nic0")
}

func TestLendAllRepairsBeforeItCaptures(t *testing.T) {
	t.Parallel()
	n, requests := newRailNode(t)
	restored, earlier := n.remember(), requests[1]
	earlier.Owner.ID = "earlier"
	n.lend(earlier)
	n.pod.IP(t, "link set net2 netns "+n.Host.Path+" name nic1") // home, and bare
	n.lendAll(requests...)
	n.giveBackAll(requests...)
	restored()
}

func TestLendAllsInOppositeOrders(t *testing.T) {
	t.Parallel()
	n, first := newRailNode(t)
	restored, second := n.remember(), slices.Clone(first)
	slices.Reverse(second)
	for i, pod := 0, n.Pod(); i < len(second); i++ {
		second[i].Owner.ID, second[i].Netns = "other", pod.Path
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range 5 {
		var calls sync.WaitGroup
		for _, requests := range [][]netnsmove.Request{first, second} {
			calls.Go(func() {
				if _, err := n.LendAll(ctx, requests); err != nil && !errors.Is(err, netnsmove.ErrBusy) {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		if loans := n.loans(); len(loans) != len(first) || slices.ContainsFunc(loans, func(l netnsmove.Loan) bool { return l.Owner.ID != loans[0].Owner.ID }) {
			t.Errorf("one call should have all the NICs: %+v", loans)
		}
		n.giveBackAll(slices.Concat(first, second)...)
		restored()
	}
}
