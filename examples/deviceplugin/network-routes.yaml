# In place of network.yaml. Under its own name, the plugin carries each NIC's
# routes into the pod as well as its addresses.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: amd-host-device-nad-nic
  annotations:
    k8s.v1.cni.cncf.io/resourceName: amd.com/nic
spec:
  config: |
    {"cniVersion": "1.0.0", "name": "amd-host-device-nad-nic", "type": "niclend-cni"}
