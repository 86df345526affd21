# With primary.conflist as the node's only CNI, this pod's eth0 is the spare NIC.
apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
