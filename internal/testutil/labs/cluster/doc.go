// Package cluster runs tests on a real Kubernetes of one node: etcd, the API server, the scheduler,
// the controller manager, kubelet, containerd and runc, all in private namespaces.
//
// The tests are in ../clustertest. As root, from the root of the checkout:
//
//	make test-cluster RUN=TestLabPod
//	make test-cluster-1.37
//
// The first run installs into $NICLEND_CACHE, by default ~/.cache/niclend. Any number of runs can share
// a machine. A skipped test fails the run. After a failure the node's logs stay for a day, and their
// path is printed. NICLEND_MAINS=niclend-cni,niclend builds only those of the product's mains, and
// NICLEND_MAINS=none builds none.
//
// # Writing a test
//
// The test binary runs on the node, in its network, mount and PID namespaces. To a test the host is its
// own namespace: netlink, /sys, /run/niclend and /var/lib/kubelet are the node's. Package netlab works
// there: netlab.At enters [SwitchNetns] or a pod's [Sandbox].
//
//	func TestRail(t *testing.T) {
//		lab.AddNIC(t, cluster.NIC{Name: "rail0", Addrs: []string{"192.0.2.2/24"}, FarAddrs: []string{"192.0.2.1/24"}})
//		lab.Install(t, "niclend", "--set-file=dra.config=examples/dra/pools.yaml").Daemon("dra").Start(t)
//		lab.Apply(t, "examples/pod.yaml")
//		pod := lab.Pod("example")
//		pod.WaitRunning(t)
//		pod.Exec(t, "ping -c1 192.0.2.1")
//	}
//
// Tests mostly wait for kubelet, so a long run shares them out among three clusters, or $NICLEND_CLUSTERS.
// Those of one cluster run one after another. What a method changes is undone when the test
// ends, in reverse order, so add NICs first, then daemons, then pods. A failure dumps pods, events and logs.
// For what needs a later Kubernetes, branch on [Cluster.AtLeast] rather than skip.
//
// # The node
//
//   - /run, /var/lib and /var/log start empty, and changes to /etc and /opt stay on the node. Everything is at its usual path.
//   - The only image besides the product's is "busybox"; name it with imagePullPolicy IfNotPresent. Its
//     default command idles and ends on SIGTERM, where "sleep" would hold a deletion for two seconds.
//   - The product's mains are in [BinDir], and so is every main below cluster/cmd. They are static, so a
//     pod can run them from a hostPath mount.
//   - [CNIBinDir] has niclend-cni, also as amd-host-device, and dhcp, host-device, host-local, loopback, ptp,
//     sbr, static, tuning, vrf and whereabouts.
//   - The CNI is a stand-in for Multus, cluster/cmd/multus-standin, in front of ptp. A pod gets eth0 with
//     default routes and addresses from 198.19.1.0/24 and 2001:db8:ff01::/64. The node gets a veth for it.
//   - Pods reach the API server as they would anywhere, and RBAC applies. There is no other service, no DNS
//     and no way out.
//   - Feature gates are at their defaults. In 1.37 those include DRA's device health and extended resources.
//
// The machine needs Debian 12, Go and micromamba. On cgroup v2, the caller's cgroup or one above it must
// hand out the cpu, memory and pids controllers, as under systemd.
package cluster
