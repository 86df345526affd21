package nri_test

import (
	"context"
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
