# A pool whose NICs DRA allocates and the CNI plugin moves. See multus.yaml.
resourceList:
  - resourceName: nic
    resourcePrefix: amd.com
    multus: true
    selectors:
      names: ["rail*"]
