# Offers the RDMA NICs rail0 to rail7 as amd.com/nic, to the DRA driver or the device plugin.
resourceList:
  - resourceName: nic
    resourcePrefix: amd.com
    selectors: {names: ["rail*"], isRdma: true}
    jobEnv: true # tells NCCL and UCX which NICs to use
    deviceAttributes: # the order in which they are listed
      rail0: {rail: 0}
      rail1: {rail: 1}
      rail2: {rail: 2}
      rail3: {rail: 3}
      rail4: {rail: 4}
      rail5: {rail: 5}
      rail6: {rail: 6}
      rail7: {rail: 7}
