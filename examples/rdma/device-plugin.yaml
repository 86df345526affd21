# Two pods, each with all eight rails of a node, through the device plugin and Multus.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: rail
  annotations:
    k8s.v1.cni.cncf.io/resourceName: amd.com/nic
spec:
  config: |
    {"cniVersion": "1.0.0", "name": "rail", "type": "niclend-cni"}
---
apiVersion: v1
kind: Pod
metadata:
  name: server
  annotations:
    k8s.v1.cni.cncf.io/networks: rail, rail, rail, rail, rail, rail, rail, rail
spec:
  containers:
    - name: main
      image: rdma-tools # any image with rdma-core and UCX
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      securityContext:
        capabilities: {add: [IPC_LOCK]} # RDMA pins memory
      resources:
        limits: {amd.com/nic: 8}
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  annotations:
    k8s.v1.cni.cncf.io/networks: rail, rail, rail, rail, rail, rail, rail, rail
spec:
  containers:
    - name: main
      image: rdma-tools # any image with rdma-core and UCX
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      securityContext:
        capabilities: {add: [IPC_LOCK]} # RDMA pins memory
      resources:
        limits: {amd.com/nic: 8}
