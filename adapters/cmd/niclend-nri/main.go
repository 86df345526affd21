// Command niclend-nri applies PodNetworkProfile resources to the pods of one node.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/niclend/niclend/adapters/internal/daemon"
	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/nriconn"
	"github.com/niclend/niclend/adapters/nri"
)

func main() {
	var opts nri.Options
	var cluster kube.Flags
	os.Exit(daemon.Command{
		Name:    nri.Name,
		Summary: "Gives pods the routes, firewall and mesh redirection of their PodNetworkProfiles.",
		Flags: func(set *flag.FlagSet) {
			cluster.Register(set)
			set.StringVar(&opts.Socket, "nri-socket", nriconn.DefaultSocket, "the runtime's NRI `socket`")
			set.BoolVar(&opts.FailRequests, "nri-fail-requests", false, "have the runtime fail any pod's start that the plugin does not answer in time")
		},
		Setup: func(_ context.Context, env daemon.Env) (_ []daemon.Part, err error) {
			opts.Core, opts.Metrics = env.Core, env.Metrics
			if opts.Kube, opts.NodeName, err = cluster.Resolve(nri.Name); err != nil {
				return nil, err
			}
			plugin, err := nri.New(opts)
			if err != nil {
				return nil, err
			}
			return []daemon.Part{{Name: "NRI plugin", Run: plugin.Run, Ready: plugin.Ready}}, nil
		},
	}.Main(os.Args[1:], os.Stdout, os.Stderr))
}
