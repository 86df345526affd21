#!/bin/bash
# whereabouts.sh DIR: build that IPAM plugin into DIR, and put its CRDs beside it.
set -euo pipefail
module=github.com/k8snetworkplumbingwg/whereabouts
go -C tools build -buildvcs=false -ldflags='-s -w' -o "$1/whereabouts" $module/cmd
cat "$(go -C tools list -m -f '{{.Dir}}' $module)"/doc/crds/whereabouts.cni.cncf.io_*.yaml >"$1/whereabouts-crds.yaml"
