package deviceplugin_test

import (
	"testing"

	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestOnlyKubeletsOwnNICIsHealthyWhileAway(t *testing.T) {
	const withoutRail0 = "0000:41:00.0 Unhealthy [0], 0000:81:00.0 Healthy [1]"
	n := newNode(t, "selectors: {vendors: 1dd8}")
	n.addRails()
	n.opts.PodResourcesSocket = n.opts.KubeletDir + "/kubelet.sock"
	n.start(t)
	n.kubelet.expect(t, registered, bothRails)
	owner := netnsmove.Owner{ID: "sandbox"}

	lender := n.lend(t, n.NewPod(), "0000:41:00.0")
	n.kubelet.expect(t, withoutRail0)
	must(t, lender.Return(t.Context(), owner))
	n.kubelet.expect(t, bothRails)

	// A cordon counts once kubelet's pod has given the NIC back.
	n.kubelet.setAllocated("0000:41:00.0")
	n.lend(t, n.NewPod(), "0000:41:00.0")
	for _, name := range []string{"rail0", "rail1"} {
		_, err := lender.Cordon(t.Context(), nic.Selector{Name: name}, "")
		must(t, err)
	}
	n.kubelet.expect(t, "0000:41:00.0 Healthy [0], 0000:81:00.0 Unhealthy [1]")
	must(t, lender.Return(t.Context(), owner))
	n.kubelet.expect(t, "0000:41:00.0 Unhealthy [0], 0000:81:00.0 Unhealthy [1]")
}
