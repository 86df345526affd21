# Gets two NICs, as net1 and net2. Name the network once for each.
apiVersion: v1
kind: Pod
metadata:
  name: two-nics
  annotations:
    k8s.v1.cni.cncf.io/networks: amd-host-device-nad-nic, amd-host-device-nad-nic
spec:
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      resources:
        limits:
          amd.com/nic: 2
