# Offers every link whose name starts with "rail" as amd.com/nic.
resourceList:
  - resourceName: nic
    resourcePrefix: amd.com
    selectors:
      names: ["rail*"]
