package deviceplugin_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/niclend/niclend/adapters/deviceplugin"
	"github.com/niclend/niclend/nic"
)

// A vendor's own device plugin. It would go on to call plugin.Run.
func ExampleNew() {
	plugin, err := deviceplugin.New(deviceplugin.Options{
		Config:         []byte(`{"resourceList": [{"resourceName": "rail", "selectors": {"vendors": ["1dd8"]}}]}`),
		ResourcePrefix: "example.com",
		Prepare: func(ctx context.Context, resource string, device nic.Device) error {
			slog.InfoContext(ctx, "a pod is about to get a NIC", "resource", resource, "nic", device.ID)
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plugin.Resources())
	// Output: [example.com/rail]
}
