// Package claim takes a resource claim through its life on one node. A Preparer reserves its
// NICs, an Attacher lends them to a sandbox and takes them back, and a Guard keeps containers
// from starting without them. state.go lists a claim's states and every way between them.
//
// What is known of a claim is in files, which any number of driver instances may share.
package claim

import (
	"errors"
	"log/slog"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/metrics"
	"github.com/niclend/niclend/netnsmove"
)

// StepTimeout bounds a step that may run a hook or a plugin, as kubelet bounds its calls.
const StepTimeout = 45 * time.Second

// Node is what the parts of a driver share. It does not change.
type Node struct {
	// Driver and Name are the driver's name and the node's.
	Driver, Name string
	// Prefix is for the pools that have none.
	Prefix string
	Client kubernetes.Interface
	Store  Store
	// Lender returns the present one. That is replaced once the node's addresses are known.
	Lender func() *netnsmove.Lender
	// Wake starts a round of reconciling.
	Wake     func()
	Metadata *Metadata
	Events   *kube.Events
	Metrics  *metrics.Metrics
	Log      *slog.Logger
}

// IsGone reports whether the runtime is known to have deleted a sandbox's namespace.
// If that cannot be told, the sandbox keeps its NICs until it can.
func (n *Node) IsGone(box Sandbox) bool {
	ns, err := n.Lender().OpenSandbox(box.Netns)
	if err == nil {
		ns.Close()
	}
	return errors.Is(err, netnsmove.ErrSandboxGone)
}

// claimOf returns the UID of the claim for which the driver made a loan, or "" for another's loan.
func (n *Node) claimOf(loan netnsmove.Loan) string {
	if uid := reserver(loan).ID; loan.Labels.Manager == n.Driver && ValidUID(uid) {
		return uid
	}
	return ""
}

// reserver returns the owner of a reservation, also while the NIC is out under it.
func reserver(loan netnsmove.Loan) netnsmove.Owner {
	if loan.Phase == netnsmove.PhaseReserved {
		return loan.Owner
	}
	return loan.Reservation
}

// refuse tells a pod's author why the pod cannot have a claim.
func (n *Node) refuse(pod kube.Pod, err error) error {
	n.Events.Warn(pod, "NICClaimRefused", err.Error())
	return err
}
