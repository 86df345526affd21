# A GPU and a NIC below the same PCIe root. Put your GPU driver's class in place
# of gpu.example.com.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-and-nic
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
        - name: nic
          exactly:
            deviceClassName: nic
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-and-nic
spec:
  resourceClaims:
    - name: devices
      resourceClaimTemplateName: gpu-and-nic
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
      resources:
        claims:
          - name: devices
