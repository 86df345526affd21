#!/bin/bash
# promtool.sh DIR: put Debian's promtool in DIR.
set -euo pipefail
dest=$1
. internal/labenv/apt.sh
alone package prometheus
mv "$dest/package/usr/bin/promtool" "$dest/"
rm -r "$dest/package"
