# Redirection to a sidecar that runs as user 1337. With no podSelector, this
# applies to pods with the annotation "niclend.dev/profiles: mesh".
apiVersion: niclend.dev/v1alpha1
kind: PodNetworkProfile
metadata:
  name: mesh
spec:
  mesh:
    exemptUID: 1337
    exemptInterfaces: [net*]
    inbound:
      port: 15006
      exemptPorts: [8080] # kubelet's probes
    outbound:
      port: 15001
      exemptCIDRs: [198.51.100.0/24]
