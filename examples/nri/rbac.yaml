# All that the plugin asks of the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: niclend-nri
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: niclend-nri
rules:
  - apiGroups: [niclend.dev]
    resources: [podnetworkprofiles]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: niclend-nri
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: niclend-nri
subjects:
  - kind: ServiceAccount
    name: niclend-nri
    namespace: kube-system
