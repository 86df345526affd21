#!/bin/bash
# gvisor.sh DIR: put Debian's gVisor, with its shim for containerd, in DIR.
set -euo pipefail
dest=$1
. internal/labenv/apt.sh
alone package runsc
mv "$dest"/package/usr/bin/*runsc* "$dest/"
rm -r "$dest/package"
