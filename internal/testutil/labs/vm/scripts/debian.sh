#!/bin/bash
# debian.sh DIR: unpack QEMU, the guest's programs, and a kernel with its headers into DIR.
set -euo pipefail
dest=$1
. internal/labenv/apt.sh

with_dependencies qemu -t bookworm-backports qemu-system-x86
with_dependencies tools busybox-static dash kmod ethtool iproute2/bookworm-backports ibverbs-utils ibverbs-providers

alone kernel "$(depends linux-image-6.12-amd64 '^linux-image')"
release=$(ls "$dest/kernel/lib/modules")
mv "$dest/kernel/boot/vmlinuz-$release" "$dest/vmlinuz"
mapfile -t more < <(depends "linux-headers-$release" '^linux-(headers|kbuild)')
alone headers "linux-headers-$release" "${more[@]}"
sed -i "s|/usr/src/|$dest/headers/usr/src/|" "$dest/headers/usr/src/linux-headers-$release/Makefile"
rm -f "$dest/headers/usr/src/linux-headers-$release/vmlinux" # or modules would need pahole for BTF
