#!/bin/bash
# containerd.sh DIR MODULE: build into DIR the containerd that the Go module in MODULE pins.
set -euo pipefail
go -C "$2" build -buildvcs=false -tags no_aufs,no_btrfs,no_devmapper,no_zfs -ldflags "-s -w" -o "$1/" tool
