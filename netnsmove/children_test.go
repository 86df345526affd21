package netnsmove_test

import (
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
)

func TestPodKeepsNoWayIn(t *testing.T) {
	const (
		moved   = "link add link net1 name mv0 type macvlan; link set mv0 netns INNER"
		created = "link add link net1 name mv0 netns INNER type macvlan"
	)
	for name, c := range map[string]struct {
		script   string
		sentHome bool
	}{
		"moved there": {script: moved}, "created there": {script: created}, "and the pod has died": {script: created, sentHome: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, inner := newNode(t), netlab.NewNS(t)
			restored := n.remember()
			loan := n.lend(n.request("nic0"))
			n.pod.IP(t, strings.ReplaceAll(c.script, "INNER", inner.Path))
			if !inner.HasLink(t, "mv0") {
				t.Fatal("the inner namespace has no child")
			}
			if c.sentHome {
				n.pod.IP(t, "link set net1 netns "+n.Host.Path)
				must(t, n.pod.Delete())
			}
			n.giveBack(loan.Owner)
			if inner.HasLink(t, "mv0") {
				t.Error("the pod's macvlan outlived the loan")
			}
			restored()
		})
	}
}

func TestOtherPodsChildrenStay(t *testing.T) {
	t.Parallel()
	n, other := newNode(t), netlab.NewNS(t)
	n.NIC("nic1", "", "")
	n.Host.IP(t, "link add link nic0 name before netns "+other.Path+" type macvlan")
	loan := n.lend(n.request("nic0"))
	if len(loan.Warnings) != 1 || !strings.Contains(loan.Warnings[0], "other namespaces rest on it") {
		t.Errorf("warnings: %q", loan.Warnings)
	}
	n.Host.IP(t, "link add link nic1 name unrelated netns "+other.Path+" type macvlan")
	n.giveBack(loan.Owner)
	if !other.HasLink(t, "before") || !other.HasLink(t, "unrelated") {
		t.Error("the return deleted a link that the pod had not made")
	}
}
