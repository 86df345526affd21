package dra_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/niclend/niclend/adapters/dra"
	"github.com/niclend/niclend/adapters/internal/nriconn/nritest"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

func TestClaimThatWentToAnotherNode(t *testing.T) {
	n := newNode(t, 1)
	n.start()
	n.mustPrepare(n.claim("c", "pod", "nic0"))
	n.stop()
	moved := n.claim("c", "next", "nic0")
	moved.Status.Allocation.Devices.Results[0].Pool = "other-node"
	_, err := n.opts.Client.ResourceV1().ResourceClaims("default").UpdateStatus(t.Context(), moved, metav1.UpdateOptions{})
	must(t, err)
	n.start()
	n.mustPrepare(n.claim("unrelated", "pod")) // starts a round, now that the NICs are listed
	n.expectClean()
}

func TestHandoverIsTriedAgain(t *testing.T) {
	n := newNode(t, 1)
	var calls atomic.Int32
	n.opts.Prepare = func(context.Context, dra.Allocation) error {
		if calls.Add(1) == 2 {
			return errors.New("firmware is busy")
		}
		return nil
	}
	n.start()
	n.mustPrepare(n.claim("c", "pod", "nic0"))
	_, err := n.opts.Client.ResourceV1().ResourceClaims("default").UpdateStatus(t.Context(), n.claim("c", "next", "nic0"), metav1.UpdateOptions{})
	must(t, err)
	netlab.Eventually(t, func() error {
		n.mustPrepare(n.claim("unrelated", "pod")) // starts a round
		if calls.Load() < 3 {
			return errors.New("the handover was not tried again")
		}
		return nil
	})
	ns := n.Pod()
	must(t, n.runtime.RunPod(nritest.Pod("next", ns.Path)))
	n.awaitGate("c", ns)
	wantNICs(t, ns, map[string]int{"net1": 0})
	must(t, n.unprepare("c"))
	n.expectClean()
}
