# Two pods share one NIC, each through a macvlan with an address of its own.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: storage-a
spec:
  spec:
    devices:
      requests:
        - name: storage
          exactly:
            deviceClassName: storage-network
      config:
        - opaque:
            driver: niclend.dev
            parameters:
              apiVersion: niclend.dev/v1alpha1
              kind: NICConfig
              addresses: [203.0.113.11/24]
---
apiVersion: v1
kind: Pod
metadata:
  name: storage-a
spec:
  resourceClaims:
    - name: storage
      resourceClaimTemplateName: storage-a
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
      resources:
        claims:
          - name: storage
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: storage-b
spec:
  spec:
    devices:
      requests:
        - name: storage
          exactly:
            deviceClassName: storage-network
      config:
        - opaque:
            driver: niclend.dev
            parameters:
              apiVersion: niclend.dev/v1alpha1
              kind: NICConfig
              addresses: [203.0.113.12/24]
              mtu: 1300 # in place of the class's
---
apiVersion: v1
kind: Pod
metadata:
  name: storage-b
spec:
  resourceClaims:
    - name: storage
      resourceClaimTemplateName: storage-b
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
      resources:
        claims:
          - name: storage
