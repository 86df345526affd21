#!/bin/bash
# debian.sh DIR: unpack QEMU and the guest's programs into DIR.
set -euo pipefail
dest=$1
. internal/labenv/apt.sh

with_dependencies qemu -t bookworm-backports qemu-system-x86
with_dependencies tools busybox-static dash kmod ethtool iproute2/bookworm-backports ibverbs-utils ibverbs-providers
