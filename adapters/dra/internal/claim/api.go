package claim

import (
	"context"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/niclend/niclend/adapters/internal/kube"
)

// fetch reads a record's claim from the API server. It returns nil if the claim no longer exists.
func fetch(ctx context.Context, node *Node, r *Record) (*resourceapi.ResourceClaim, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	claim, err := node.Client.ResourceV1().ResourceClaims(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && string(claim.UID) != r.UID:
		return nil, nil
	case err != nil:
		return nil, err
	}
	return claim, nil
}

// results returns a driver's devices in a claim, which may be nil.
func results(driver string, claim *resourceapi.ResourceClaim) (ours []resourceapi.DeviceRequestAllocationResult) {
	if claim == nil || claim.Status.Allocation == nil {
		return nil
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver == driver {
			ours = append(ours, result)
		}
	}
	return ours
}

// consumers returns the pods for which a claim is reserved.
func consumers(claim *resourceapi.ResourceClaim) (pods []kube.Pod) {
	for _, c := range claim.Status.ReservedFor {
		if c.APIGroup == "" && c.Resource == "pods" {
			pods = append(pods, kube.Pod{Namespace: claim.Namespace, Name: c.Name, UID: string(c.UID)})
		}
	}
	return pods
}

// describes reports whether the record's pod and NICs are still those of its claim, which may be nil.
func (r *Record) describes(driver string, claim *resourceapi.ResourceClaim) bool {
	ours := results(driver, claim)
	for _, result := range ours {
		if !slices.ContainsFunc(r.NICs, func(n NIC) bool { return n.Name == result.Device && n.Request == result.Request }) {
			return false
		}
	}
	return claim != nil && len(ours) == len(r.NICs) && slices.Contains(consumers(claim), r.Pod)
}
