# Whole NICs.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nic
spec:
  selectors:
    - cel:
        expression: device.driver == "niclend.dev" && device.attributes["niclend.dev"].kind in ["pf", "vf", "subfunction", "virtual"]
---
# Interfaces on the NIC that the pool "storage" shares.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: storage-network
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
          name: storage
          mtu: 1400
