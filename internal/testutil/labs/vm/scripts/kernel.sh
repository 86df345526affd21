#!/bin/bash
# kernel.sh DIR SERIES SUITE: unpack into DIR the latest kernel of a series that a Debian suite has, and
# into DIR/headers a root in which modules can be built for it.
set -euo pipefail
dest=$1 series=$2 suite=$3
. internal/labenv/apt.sh

if [[ $suite != bookworm* ]]; then
	: >"$state/sources.list"
	for source in $(printf '%s\n' "$suite" "${suite%-*}" | sort -u); do add_source "$source" bookworm; done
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

# The headers depend on the image too, so they are taken alone, and then what they need.
mapfile -t own < <(depends "linux-headers-$release" '^linux-(headers|kbuild)')
mapfile -t compiler < <(depends "linux-headers-$release" '^(gcc|linux-compiler)')
alone headers "linux-headers-$release" "${own[@]}"
with_dependencies headers "${compiler[@]}" binutils make dash coreutils sed grep mawk findutils diffutils libelf-dev
cd "$dest/headers"
mkdir -p dev module tmp
for dir in bin lib lib64; do [ -e $dir ] || ln -s usr/$dir $dir; done
ln -s mawk usr/bin/awk
rm -f "usr/src/linux-headers-$release/vmlinux" # or modules would need pahole for BTF
