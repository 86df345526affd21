apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}

# Live on any machine, and leave it alone.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
volumePluginDir: /run/lab/flex
resolvConf: ""
clusterDNS: [198.19.2.10] # nothing answers; without it every pod gets a warning event

# React quickly, and drop no event.
nodeStatusUpdateFrequency: 1s
nodeStatusReportFrequency: 5m
syncFrequency: 10s
eventRecordQPS: 0
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
