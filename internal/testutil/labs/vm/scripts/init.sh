#!/bin/sh
# PID 1 of the guest: run /lab/job, write its exit status to /lab/status, and power off.
# If this script fails the kernel panics, which ends QEMU too.
set -e
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

modprobe -a virtio_pci virtio_console 9pnet_virtio 9p e1000e virtio_net vmxnet3 igb igbvf
share() { mkdir -p "$2" && mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
share lab /lab cache=none
share bin /opt/bin ro,cache=loose
share repo "$(cat /lab/repo)" ro,cache=loose
for port in /sys/class/virtio-ports/*; do ln -s "${port##*/}" "/dev/lab-$(cat "$port/name")"; done
ip link set lo up

# The port opens only once, so the job writes to a pipe, which /dev/stderr can open again.
mkfifo /run/output
cat /run/output >/dev/lab-output &
copy=$!
status=0
sh /lab/job </dev/null >/run/output 2>&1 || status=$?
echo $status >/lab/status

# A process that the job left behind may hold the pipe open.
(sleep 3 && kill $copy) &
wait $copy || true
poweroff -f
