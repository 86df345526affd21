apiVersion: v1
kind: ServiceAccount
metadata: {name: lab-daemon, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-daemon}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-daemon}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-daemon}
subjects: [{kind: ServiceAccount, name: lab-daemon, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: lab-daemon, namespace: kube-system}
spec:
  selector: {matchLabels: {app: lab-daemon}}
  template:
    metadata: {labels: {app: lab-daemon}}
    spec:
      serviceAccountName: lab-daemon
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          securityContext: {privileged: true}
          readinessProbe: {exec: {command: ["true"]}, periodSeconds: 1, timeoutSeconds: 30}
          volumeMounts:
            - {name: root, mountPath: /host, readOnly: true}
            - {name: netns, mountPath: /var/run/netns, mountPropagation: HostToContainer}
            - {name: lib, mountPath: /lib, readOnly: true} # for the node's kubectl
            - {name: lib64, mountPath: /lib64, readOnly: true}
      volumes:
        - {name: root, hostPath: {path: /}}
        - {name: netns, hostPath: {path: /var/run/netns}}
        - {name: lib, hostPath: {path: /lib}}
        - {name: lib64, hostPath: {path: /lib64}}
