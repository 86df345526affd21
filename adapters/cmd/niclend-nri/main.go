// Command niclend-nri applies PodNetworkProfile resources to the pods of one node.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/niclend/niclend/adapters/internal/daemon"
	"github.com/niclend/niclend/adapters/internal/kube"
	"github.com/niclend/niclend/adapters/internal/nriconn"
	"github.com/niclend/niclend/adapters/internal/version"
	"github.com/niclend/niclend/adapters/nri"
)

func main() {
	var opts nri.Options
	var kubeconfig string
	os.Exit(daemon.Command{
		Name:    nri.Name,
		Summary: "Gives pods the routes, firewall and mesh redirection of their PodNetworkProfiles.",
		Flags: func(set *flag.FlagSet) {
			set.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the pod's service account)")
			set.StringVar(&opts.NodeName, "node-name", "", "this node's `name` (default: $NODE_NAME, or the host name)")
			set.StringVar(&opts.Socket, "nri-socket", nriconn.DefaultSocket, "the runtime's NRI `socket`")
			set.BoolVar(&opts.FailRequests, "nri-fail-requests", false, "have the runtime fail any pod's start that the plugin does not answer in time")
		},
		Setup: func(_ context.Context, env daemon.Env) (_ []daemon.Part, err error) {
			opts.Core, opts.Metrics = env.Core, env.Metrics
			if opts.NodeName, err = kube.NodeName(opts.NodeName); err != nil {
				return nil, err
			}
			if opts.Kube, err = kube.Config(kubeconfig, nri.Name+"/"+version.String()); err != nil {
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
