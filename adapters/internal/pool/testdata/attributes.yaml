resourceList:
  - resourceName: rails
    resourcePrefix: example.com
    excludeTopology: true
    selectors:
      - {vendors: [1dd8], devices: [1002], isRdma: true}
      - {names: ["rail*"]}
    attributes:
      fabric: backend
    deviceAttributes:
      "0000:41:00.0": {rail: 0}
      rail1: {rail: 1, fabric: spare}
    additionalInfo:
      "*": {token: everyone}
  - resourceName: storage
    selectors:
      names: [bond0]
    children: {count: 16, kind: macvlan}
