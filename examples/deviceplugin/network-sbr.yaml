# In place of network.yaml. sbr gives each NIC a routing table, whose default
# route goes by the other address of the NIC's /31.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: amd-host-device-nad-nic
  annotations:
    k8s.v1.cni.cncf.io/resourceName: amd.com/nic
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "name": "amd-host-device-nad-nic",
      "plugins": [{"type": "amd-host-device"}, {"type": "sbr"}]
    }
