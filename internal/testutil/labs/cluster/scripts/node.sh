#!/bin/bash
# node.sh STATE COMMAND...: as PID 1 of new namespaces, make them a node that cannot change the
# machine, run COMMAND, and reap orphans until it ends.
set -euo pipefail
[ $$ = 1 ] || { echo "node.sh must be PID 1 of its own namespaces" >&2; exit 1; }
state=$1

if [ -z "${NICLEND_LAB_CONTAINED:-}" ]; then
	while read -r cgroup; do echo 0 >"$cgroup/cgroup.procs"; done <"$state/cgroups"
	NICLEND_LAB_CONTAINED=1 exec unshare --cgroup --mount --propagation private bash "$0" "$@"
fi
shift

# -n keeps mount from writing to the machine's /run.
mount -n -t proc proc /proc
for dir in /run /var/lib /var/log; do mount -n -t tmpfs -o mode=755 tmpfs $dir; done
mkdir -p /run/{lab/sysctl,netns,cdi}
for dir in /etc /opt; do
	mkdir -p /run/lab/overlay$dir/{upper,work}
	mount -t overlay -o "lowerdir=$dir,upperdir=/run/lab/overlay$dir/upper,workdir=/run/lab/overlay$dir/work" overlay $dir
done
rm -rf /etc/{resolv.conf,hosts,cni,cdi,nri,containerd,niclend} /opt/{cni,nri,niclend}
mkdir -p /etc/{cni/net.d,containerd} /opt/{cni,niclend/bin}
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
echo "127.0.0.1 localhost $NICLEND_LAB_NODE" >/etc/hosts
echo "$NICLEND_LAB_NODE" >/proc/sys/kernel/hostname
cp -rL "$state/cni" /opt/cni/bin
mount --bind "$state/bin" /opt/niclend/bin

# A new sysfs shows this namespace's links, and new cgroup mounts have the lab's cgroup as root.
unified=$(stat -fc %T /sys/fs/cgroup)
mount -t sysfs sysfs /sys
if [ "$unified" = cgroup2fs ]; then
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	# A cgroup that hands out controllers may hold no process.
	mkdir /sys/fs/cgroup/init
	echo 0 >/sys/fs/cgroup/init/cgroup.procs
	read -ra controllers </sys/fs/cgroup/cgroup.controllers
	echo "${controllers[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
else
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		name=${controllers#name=}
		dir=/sys/fs/cgroup/${name:-unified}
		mkdir "$dir"
		case $controllers in
		"") mount -t cgroup2 cgroup2 "$dir" ;;
		name=*) mount -t cgroup -o "none,$controllers" cgroup "$dir" ;;
		*) mount -t cgroup -o "$controllers" cgroup "$dir" ;;
		esac
		if [[ $name = *,* ]]; then
			for one in ${name//,/ }; do ln -s "$name" "/sys/fs/cgroup/$one"; done
		fi
	done </proc/self/cgroup
fi

# Of /proc/sys only net belongs to the lab. kubelet finds plain files with the values it would set.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
while read -r key value; do
	echo "$value" >"/run/lab/sysctl/${key##*/}"
	mount --bind "/run/lab/sysctl/${key##*/}" "/proc/sys/$key"
done <<TUNABLES
vm/overcommit_memory 1
vm/panic_on_oom 0
kernel/panic 10
kernel/panic_on_oops 1
kernel/keys/root_maxkeys 1000000
kernel/keys/root_maxbytes 25000000
TUNABLES
# A user namespace may mount procfs only if some mount of it has nothing covered.
mkdir /run/lab/proc
mount -t proc proc /run/lab/proc

touch /run/netns/switch
unshare --net=/run/netns/switch true
# Pods need mount propagation. These are new peer groups, cut off from the machine's above.
mount --make-rshared /

"$@" &
wait $!
