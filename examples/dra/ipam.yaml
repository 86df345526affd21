# Pods share one NIC, each through a macvlan with an address from host-local.
# With several nodes, use a plugin that knows them all, such as whereabouts or dhcp.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: storage-with-ipam
spec:
  selectors:
    - cel:
        expression: device.driver == "niclend.dev" && device.attributes["niclend.dev"].pool == "storage"
  config:
    - opaque:
        driver: niclend.dev
        parameters:
          apiVersion: niclend.dev/v1alpha1
          kind: NICConfig
          carry: routes # the pod also gets the routes that the NIC has on the host
          ipam:
            type: host-local
            subnet: 203.0.113.0/24
            rangeStart: 203.0.113.100
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: storage-with-ipam
spec:
  spec:
    devices:
      requests:
        - name: storage
          exactly:
            deviceClassName: storage-with-ipam
