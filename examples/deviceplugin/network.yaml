# Multus passes one allocated amd.com/nic to each attachment of this network.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: amd-host-device-nad-nic
  annotations:
    k8s.v1.cni.cncf.io/resourceName: amd.com/nic
spec:
  config: |
    {"cniVersion": "0.3.1", "name": "amd-host-device-nad-nic", "type": "amd-host-device"}
