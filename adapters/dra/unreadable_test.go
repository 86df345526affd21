package dra_test

import (
	"os"
	"testing"

	"github.com/niclend/niclend/adapters/internal/nriconn/nritest"
)

// breakReading makes every read of a claim's record fail, until mend is called.
func (n *node) breakReading(claim string) (mend func()) {
	path := n.recordPath(claim)
	must(n.t, os.Link(path, path+".kept"))
	must(n.t, os.Symlink(path, path+".loop"))
	must(n.t, os.Rename(path+".loop", path))
	return func() { must(n.t, os.Rename(path+".kept", path)) }
}

const readFailure = "too many levels of symbolic links"

func TestFailedReadStartsNoPodWithoutItsNICs(t *testing.T) {
	n := newNode(t, 1)
	n.start()
	n.mustPrepare(n.claim("c", "pod", "nic0"))
	mend := n.breakReading("c")
	pod := nritest.Pod("pod", n.Pod().Path)
	wantError(t, n.runtime.RunPod(pod), readFailure)
	wantError(t, n.runtime.CreateContainer(pod, "main"), readFailure)
	mend()
	wantNICs(t, n.runPod("pod", "c"), map[string]int{"net1": 0})
}

func TestFailedReadGivesASharedClaimToNoPod(t *testing.T) {
	n := newNode(t, 2)
	n.start()
	n.mustPrepare(n.claim("x", "b", "nic0"))
	n.breakReading("x")
	y := n.claim("y", "b", "nic1")
	y.Status.ReservedFor = append(y.Status.ReservedFor, n.claim("y", "a").Status.ReservedFor...)
	_, err := n.prepare(y)
	wantError(t, err, readFailure)
}

func TestFailedReadMakesNoNICAStray(t *testing.T) {
	n := newNode(t, 1)
	n.start()
	ns := n.run(n.claim("c", "pod", "nic0"))
	mend := n.breakReading("c")
	pod := nritest.Pod("pod", ns.Path)
	must(t, n.runtime.StopPod(pod))
	wantNICs(t, ns, map[string]int{"net1": 0})
	mend()
	must(t, n.runtime.RemovePod(pod))
	n.host.Expect(t)
}
