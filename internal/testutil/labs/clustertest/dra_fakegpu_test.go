package clustertest

import (
	"context"
	"os"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
)

const draFakeGPUDriver = "gpu.example.com"

// draFakeGPU is a fake DRA driver that accepts every claim and does nothing.
type draFakeGPU struct{ t testing.TB }

// draServeFakeGPU publishes one GPU below a PCIe root until the test ends.
func draServeFakeGPU(t testing.TB, root string) {
	ctx := context.Background()
	draCheck(t, os.MkdirAll(kubeletplugin.KubeletPluginsDir+"/"+draFakeGPUDriver, 0o750))
	helper, err := kubeletplugin.Start(ctx, draFakeGPU{t}, kubeletplugin.DriverName(draFakeGPUDriver),
		kubeletplugin.KubeClient(lab.Client), kubeletplugin.NodeName(cluster.NodeName))
	draCheck(t, err)
	t.Cleanup(func() {
		helper.Stop()
		draCheck(t, lab.Client.ResourceV1().ResourceSlices().DeleteCollection(ctx,
			metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "spec.driver=" + draFakeGPUDriver}))
	})
	gpu := resourceapi.Device{Name: "gpu0", Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
		"resource.kubernetes.io/pcieRoot": {StringValue: &root},
	}}
	draCheck(t, helper.PublishResources(ctx, resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{
		cluster.NodeName: {Slices: []resourceslice.Slice{{Devices: []resourceapi.Device{gpu}}}},
	}}))
	lab.ApplyYAML(t, `
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec: {selectors: [{cel: {expression: 'device.driver == "gpu.example.com"'}}]}`)
}

func (draFakeGPU) PrepareResourceClaims(_ context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		results[claim.UID] = kubeletplugin.PrepareResult{}
	}
	return results, nil
}

func (draFakeGPU) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = nil
	}
	return results, nil
}

func (g draFakeGPU) HandleError(_ context.Context, err error, msg string) {
	g.t.Logf("fake GPU driver: %s: %v", msg, err)
}

func (draFakeGPU) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return kubeletplugin.ErrHealthNotSupported
}
