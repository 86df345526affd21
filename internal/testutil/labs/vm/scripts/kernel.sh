#!/bin/bash
# kernel.sh DIR SERIES SUITE: unpack into DIR the latest kernel of a series that a Debian suite has, and its headers.
set -euo pipefail
dest=$1 series=$2 suite=$3
. internal/labenv/apt.sh

if ! grep -q " $suite main" "$state/sources.list"; then
	add_source "$suite" bookworm
	apt-get "${private[@]}" -qq update
fi
image=$(apt-cache "${private[@]}" pkgnames "linux-image-$series." | grep -E '[0-9]-amd64$' | sort -V | tail -n 1) ||
	{ echo "Debian $suite has no Linux $series" >&2; exit 1; }
release=${image#linux-image-}

# Recent kernels come in several packages, and under /usr.
mapfile -t more < <(depends "$image" "${release//+/[+]}")
alone image "$image" "${more[@]}"
mv "$(find "$dest/image" -type f -name 'vmlinuz*')" "$dest/vmlinuz"
mkdir "$dest/lib"
mv "$(find "$dest/image" -type d -path '*/lib/modules')" "$dest/lib/"
rm -r "$dest/image"

mapfile -t more < <(depends "linux-headers-$release" '^linux-(headers|kbuild)')
alone headers "linux-headers-$release" "${more[@]}"
sed -i "s|/usr/src/|$dest/headers/usr/src/|" "$dest/headers/usr/src/linux-headers-$release/Makefile"
rm -f "$dest/headers/usr/src/linux-headers-$release/vmlinux" # or modules would need pahole for BTF
