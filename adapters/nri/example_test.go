package nri_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/niclend/niclend/adapters/nri"
)

// A node agent serves profiles beside its other work.
func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	plugin, err := nri.New(nri.Options{Kube: config, NodeName: os.Getenv("NODE_NAME")})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := plugin.Run(ctx); err != nil {
		log.Print(err)
	}
}

// A plugin is not ready until it runs and has reached the API server and the runtime.
func ExamplePlugin_Ready() {
	plugin, err := nri.New(nri.Options{Kube: &rest.Config{}, NodeName: "node-1"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plugin.Ready(context.Background()) == nil)
	// Output: false
}
