# Values that are not the defaults. They are rendered and validated, not run.
image: {repository: registry.example/niclend, tag: v9, pullPolicy: Always, pullSecrets: [pull]}
cni: {binDir: /var/lib/cni/bin, uninstall: true}
devicePlugin:
  enabled: true
  config: {resourceList: [{resourceName: spare, selectors: {names: [spare*]}}]}
  nodeSelector: {rdma: "true"}
dra:
  config: "resourceList: [{resourceName: rails, selectors: {names: [rail*]}}]"
  driverName: nic.example.com
nri: {enabled: true, hostPID: true, extraArgs: [--nri-fail-requests]}
apiServer: {host: "2001:db8::1"}
protectedAddresses: [192.0.2.9, "2001:db8::9"]
paths: {kubelet: /data/kubelet, netns: /data/netns}
log: {level: debug, format: json}
metrics: {enabled: false}
privileged: true
maxSurge: 2
priorityClassName: ""
tolerations: []
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: Exists}]}]
podLabels: {team: network}
podAnnotations: {example.com/note: text}
