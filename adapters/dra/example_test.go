package dra_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/niclend/niclend/adapters/dra"
	"github.com/niclend/niclend/nic"
)

// A vendor's own driver, with one more attribute and a step before each loan.
func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	driver, err := dra.New(dra.Options{
		DriverName: "nic.example.com",
		Client:     kubernetes.NewForConfigOrDie(config),
		NodeName:   os.Getenv("NODE_NAME"),
		PodUID:     os.Getenv("POD_UID"),
		Pools:      []byte(`resourceList: [{resourceName: nics, selectors: {drivers: [ionic]}}]`),
		Attributes: func(d nic.Device) map[resourceapi.QualifiedName]resourceapi.DeviceAttribute {
			return map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"firmware": {StringValue: &d.Firmware}}
		},
		Prepare: func(ctx context.Context, a dra.Allocation) error {
			return exec.CommandContext(ctx, "/opt/example/tune", a.Device.ID).Run()
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := driver.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// New checks the options without touching the node or the cluster.
func ExampleNew() {
	_, err := dra.New(dra.Options{
		Client:   kubernetes.NewForConfigOrDie(&rest.Config{}),
		NodeName: "node-1",
		Pools:    []byte(`resourceList: [{resourceName: nics, selectors: {drivrs: [ionic]}}]`),
	})
	fmt.Println(err)
	// Output: pool config: line 1: resourceList[0].selectors: unknown key "drivrs"; did you mean "drivers"?
}
