apiVersion: v1
kind: Pod
metadata:
  name: example-driver
  annotations:
    example.com/nics: "2"
spec:
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
