#!/bin/bash
# image.sh DIR NAME [PACKAGE...]: write DIR/NAME.tar, an image archive of Debian's static busybox and of
# the packages from conda-forge.
set -euo pipefail
dest=$1 name=$2
. internal/labenv/apt.sh
alone package busybox-static
tags="\"$name:latest\""
if [ $# -gt 2 ]; then
	with_dependencies root libc6
	micromamba create -y -q -p "$dest/root/opt/env" --relocate-prefix /opt/env -c conda-forge --override-channels "${@:3}"
	rm -rf "$dest"/root/usr/{share,lib/udev,lib/*/gconv}
else
	tags+=', "lab.invalid/pause:1"'
fi

cd "$dest"
mkdir -p root/{bin,etc} bin
mkdir -pm 1777 root/tmp
cp package/bin/busybox bin/
cp package/bin/busybox root/bin/
for applet in $(bin/busybox --list | grep -vx busybox); do [ -e "root/bin/$applet" ] || ln -s busybox "root/bin/$applet"; done
echo 'root:x:0:0::/:/bin/sh' >root/etc/passwd
tar -C root -cf layer.tar .

# The default command idles and leaves at once on SIGTERM, so the image also serves as pause.
cat >config.json <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/bin:/opt/env/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
JSON
printf '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [%s]}]' "$tags" >manifest.json
tar -cf "$name.tar" --remove-files manifest.json config.json layer.tar
rm -r root package
