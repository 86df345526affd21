package clustertest

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/api/resource"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
)

func labDefinition(name, annotations, config string) string {
	return fmt.Sprintf("apiVersion: k8s.cni.cncf.io/v1\nkind: NetworkAttachmentDefinition\n"+
		"metadata: {name: %s, annotations: {%s}}\nspec: {config: %q}\n", name, annotations, config)
}

func TestLabMultusHostDevice(t *testing.T) {
	lab.AddNIC(t, cluster.NIC{Name: "lab0", FarAddrs: []string{"192.0.2.1/24"}})
	lab.ApplyYAML(t, labDefinition("lab-wire", "", `{"cniVersion":"1.0.0","plugins":[
		{"type":"host-device","device":"lab0","capabilities":{"ips":true},"ipam":{"type":"static"}},
		{"type":"tuning","capabilities":{"mac":true}},
		{"type":"sbr"}]}`))
	spec := cluster.NewPod("wired")
	spec.Annotations["k8s.v1.cni.cncf.io/networks"] = `[{"name":"lab-wire","interface":"data","ips":["192.0.2.2/24"],"mac":"02:00:00:00:00:07"}]`
	pod := lab.RunPod(t, spec)
	pod.Exec(t, "ping -c1 -w30 -I 192.0.2.2 192.0.2.1")

	status := pod.Get(t).Annotations["k8s.v1.cni.cncf.io/network-status"]
	for _, want := range []string{`"name":"primary","interface":"eth0"`, `"default":true`,
		`"name":"default/lab-wire","interface":"data","ips":["192.0.2.2"],"mac":"02:00:00:00:00:07"`} {
		if !strings.Contains(status, want) {
			t.Errorf("network-status lacks %s: %s", want, status)
		}
	}
	pod.Delete(t)
	if _, err := net.InterfaceByName("lab0"); err != nil {
		t.Errorf("lab0 did not come back: %v", err)
	}
}

func TestLabMultusDeviceIDs(t *testing.T) {
	calls := filepath.Join(t.TempDir(), "calls")
	labWriteFile(t, cluster.CNIBinDir+"/lab-recorder", `#!/bin/sh
printf '{"verb":"%s %s","args":"%s","config":%s}\n' "$CNI_COMMAND" "$CNI_IFNAME" "$CNI_ARGS" "$(cat)" >>`+calls+`
echo '{"cniVersion":"0.3.1"}'`)
	labWriteFile(t, "/run/k8s.cni.cncf.io/devinfo/dp/lab.invalid-widget-a-device.json", `{"type":"pci"}`)
	serveFakeWidgets(t)
	lab.WaitAllocatable(t, "lab.invalid/widget", 2)
	lab.ApplyYAML(t, labDefinition("lab-widget", "k8s.v1.cni.cncf.io/resourceName: lab.invalid/widget",
		`{"cniVersion":"0.3.1","type":"lab-recorder","capabilities":{"deviceID":true}}`))

	spec := cluster.NewPod("widgets")
	spec.Annotations["k8s.v1.cni.cncf.io/networks"] = "lab-widget, default/lab-widget@second, lab-widget"
	spec.Spec.Containers[0].Resources.Limits["lab.invalid/widget"] = resource.MustParse("2")
	pod := lab.RunPod(t, spec)
	if status := pod.Get(t).Annotations["k8s.v1.cni.cncf.io/network-status"]; strings.Count(status, `"device-info":{"type":"pci"}`) != 1 {
		t.Errorf("network-status should have the device-info of one device: %s", status)
	}
	pod.Delete(t)

	log, err := os.ReadFile(calls)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for line := range strings.Lines(string(log)) {
		var call struct {
			Verb, Args string
			Config     struct {
				DeviceID, PCIBusID string
				RuntimeConfig      struct{ DeviceID string }
			}
		}
		if err := json.Unmarshal([]byte(line), &call); err != nil || !strings.Contains(call.Args, ";K8S_POD_NAME=widgets;") {
			t.Fatalf("call %s: %v", line, err)
		}
		got = append(got, call.Verb+" "+call.Config.DeviceID+call.Config.PCIBusID+call.Config.RuntimeConfig.DeviceID)
	}
	// Late DELs may follow these.
	want := []string{"ADD net1 aaa", "ADD second bbb", "ADD net3 ", "DEL net3 ", "DEL second bbb", "DEL net1 aaa"}
	if len(got) < len(want) || !slices.Equal(got[:len(want)], want) {
		t.Errorf("calls are %q, want %q", got, want)
	}
	if left, err := os.ReadDir("/run/k8s.cni.cncf.io/devinfo/cni"); len(left) > 0 || err != nil {
		t.Errorf("device-info files after DEL: %v, %v", left, err)
	}
}

func labWriteFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(path) })
}

// fakeWidgets is a device plugin with two devices that are nothing but IDs.
type fakeWidgets struct {
	deviceplugin.UnimplementedDevicePluginServer
}

func (fakeWidgets) GetDevicePluginOptions(context.Context, *deviceplugin.Empty) (*deviceplugin.DevicePluginOptions, error) {
	return &deviceplugin.DevicePluginOptions{}, nil
}

func (fakeWidgets) ListAndWatch(_ *deviceplugin.Empty, stream deviceplugin.DevicePlugin_ListAndWatchServer) error {
	err := stream.Send(&deviceplugin.ListAndWatchResponse{Devices: []*deviceplugin.Device{
		{ID: "b", Health: deviceplugin.Healthy}, {ID: "a", Health: deviceplugin.Healthy},
	}})
	<-stream.Context().Done()
	return err
}

func (fakeWidgets) Allocate(context.Context, *deviceplugin.AllocateRequest) (*deviceplugin.AllocateResponse, error) {
	return &deviceplugin.AllocateResponse{ContainerResponses: []*deviceplugin.ContainerAllocateResponse{{}}}, nil
}

func serveFakeWidgets(t *testing.T) {
	t.Helper()
	listener, err := net.Listen("unix", deviceplugin.DevicePluginPath+"widgets.sock")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	deviceplugin.RegisterDevicePluginServer(server, fakeWidgets{})
	go server.Serve(listener) //nolint:errcheck // a failure shows as a missing resource
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient("unix://"+deviceplugin.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := deviceplugin.NewRegistrationClient(conn).Register(t.Context(), &deviceplugin.RegisterRequest{
		Version: deviceplugin.Version, Endpoint: "widgets.sock", ResourceName: "lab.invalid/widget",
	}); err != nil {
		t.Fatal(err)
	}
}
