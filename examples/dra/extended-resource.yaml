# A pod that knows nothing of claims gets its NICs from the driver. It needs the
# feature DRAExtendedResource, which is on from Kubernetes 1.36.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: amd-nic
spec:
  extendedResourceName: amd.com/nic
  selectors:
    - cel:
        expression: device.driver == "niclend.dev" && device.attributes["niclend.dev"].pool == "rails"
---
apiVersion: v1
kind: Pod
metadata:
  name: extended-resource
spec:
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
      resources:
        limits:
          amd.com/nic: 2
