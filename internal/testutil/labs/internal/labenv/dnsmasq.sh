#!/bin/bash
# dnsmasq.sh DIR: make DIR/dnsmasq, which runs Debian's with its own libraries.
set -euo pipefail
dest=$1
. internal/labenv/apt.sh
with_dependencies root dnsmasq-base
lib=lib/x86_64-linux-gnu
cat >"$dest/dnsmasq" <<SCRIPT
#!/bin/sh
exec "$dest/root/$lib/ld-linux-x86-64.so.2" --library-path "$dest/root/$lib:$dest/root/usr/$lib" "$dest/root/usr/sbin/dnsmasq" "\$@"
SCRIPT
chmod +x "$dest/dnsmasq"
