#!/bin/bash
# kubernetes.sh DIR MODULE: build into DIR the Kubernetes that the Go module in MODULE pins.
set -euo pipefail
cd "$2"
version=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
IFS=. read -r major minor _ <<<"${version#v}"
var=k8s.io/component-base/version
go build -buildvcs=false -o "$1/" \
	-ldflags "-s -w -X $var.gitVersion=$version -X $var.gitMajor=$major -X $var.gitMinor=$minor" tool
