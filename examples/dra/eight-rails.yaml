# All eight rails of a node: rail 0 is net1, and rail 7 is net8. They may share
# a subnet; each source address leaves by its own NIC.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: eight-rails
spec:
  spec:
    devices:
      requests:
        - name: rails
          exactly:
            deviceClassName: nic
            count: 8
            selectors:
              - cel:
                  expression: device.attributes["niclend.dev"].pool == "rails"
---
apiVersion: v1
kind: Pod
metadata:
  name: eight-rails
spec:
  resourceClaims:
    - name: rails
      resourceClaimTemplateName: eight-rails
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
      resources:
        claims:
          - name: rails
