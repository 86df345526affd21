package netnsmove_test

import (
	"strings"
	"testing"

	"github.com/niclend/niclend/ipstate"
)

func TestShortFeatureNameCoversWhatTheDeviceLists(t *testing.T) {
	n := newNode(t)
	expectRestored := n.remember()
	req := n.request("nic0")
	req.Config.Ethtool.Features = map[string]bool{"tso": false, "tx-tcp6-segmentation": true}
	n.lend(req)
	pod, err := ipstate.Open(n.pod.Path)
	must(t, err)
	defer pod.Close()
	state, err := pod.Capture("net1")
	must(t, err)
	for name, on := range state.Ethtool.Features {
		if strings.HasPrefix(name, "tx-tcp") && on != (name == "tx-tcp6-segmentation") {
			t.Errorf("%s is %v", name, on)
		}
	}
	if !state.Ethtool.Features["tx-sctp-segmentation"] {
		t.Error("a feature outside the group is off")
	}
	n.giveBack(req.Owner)
	expectRestored()
}
