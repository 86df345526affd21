# For niclend-dra --config. Without it, the driver offers every physical NIC
# that the node can spare.
resourceList:
  - resourceName: rails
    selectors:
      names: ["rail*"]
    attributes:
      fabric: backend
    deviceAttributes: # by interface name, PCI address or MAC
      rail0: {rail: 0}
      rail1: {rail: 1}
      rail2: {rail: 2}
      rail3: {rail: 3}
      rail4: {rail: 4}
      rail5: {rail: 5}
      rail6: {rail: 6}
      rail7: {rail: 7}
  - resourceName: storage
    selectors:
      names: [storage0]
    children: {kind: macvlan, count: 4}
