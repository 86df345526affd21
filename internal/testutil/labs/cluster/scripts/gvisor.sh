#!/bin/bash
# gvisor.sh DIR: put Debian's gVisor in DIR.
set -euo pipefail
dest=$1
. internal/labenv/apt.sh
alone package runsc/bookworm-backports
mv "$dest/package/usr/bin/runsc" "$dest/"
rm -r "$dest/package"
