# A pod that profile.yaml selects. No rule allows port 8080, yet kubelet's probe
# reaches it.
apiVersion: v1
kind: Pod
metadata:
  name: storage
  labels:
    app: storage
  annotations:
    # Hold the containers while the plugin is down.
    required-plugins.noderesource.dev/pod: '["niclend-nri"]'
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [httpd, -f, -p, "8080"]
      readinessProbe:
        tcpSocket:
          port: 8080
        periodSeconds: 1
      securityContext:
        capabilities:
          drop: [NET_RAW] # packet sockets bypass the firewall
