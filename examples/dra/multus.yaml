# With multus-pools.yaml, the pod claims a NIC and names a network whose resourceName is
# the pool's, such as ../deviceplugin/network-routes.yaml. That network configures the NIC.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: multus
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: nic
---
apiVersion: v1
kind: Pod
metadata:
  name: multus
  annotations:
    k8s.v1.cni.cncf.io/networks: amd-host-device-nad-nic
spec:
  resourceClaims:
    - {name: nics, resourceClaimTemplateName: multus}
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      resources:
        claims: [{name: nics}]
