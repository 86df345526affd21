#!/bin/bash
# image.sh DIR: write DIR/busybox.tar, an image archive of Debian's static busybox.
set -euo pipefail
dest=$1
. internal/labenv/apt.sh
alone package busybox-static

cd "$dest"
mkdir -p root/{bin,etc} bin
mkdir -m 1777 root/tmp
cp package/bin/busybox bin/
cp package/bin/busybox root/bin/
for applet in $(bin/busybox --list | grep -vx busybox); do ln -s busybox "root/bin/$applet"; done
echo 'root:x:0:0::/:/bin/sh' >root/etc/passwd
tar -C root -cf layer.tar .

# The default command idles and leaves at once on SIGTERM, so the image also serves as pause.
cat >config.json <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
JSON
echo '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["lab.invalid/pause:1", "busybox:latest"]}]' >manifest.json
tar -cf busybox.tar --remove-files manifest.json config.json layer.tar
rm -r root package
