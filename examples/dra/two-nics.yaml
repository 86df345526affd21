# Two NICs, chosen by CEL. They arrive as net1 and net2, with the addresses and
# routes that they have on the host.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-nics
spec:
  spec:
    devices:
      requests:
        - name: backend
          exactly:
            deviceClassName: nic
            count: 2
            selectors:
              - cel:
                  expression: device.attributes["niclend.dev"].mtu >= 9000
---
apiVersion: v1
kind: Pod
metadata:
  name: two-nics
spec:
  resourceClaims:
    - name: nics
      resourceClaimTemplateName: two-nics
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
      resources:
        claims:
          - name: nics
