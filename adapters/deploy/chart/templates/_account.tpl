{{/* An adapter's service account and its rights. See _daemonset.tpl for the argument. */}}
{{- define "niclend.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "niclend.metadata" . | nindent 2 }}
{{- if .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "niclend.name" . }}
  labels:
    {{- include "niclend.selector" . | nindent 4 }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "niclend.name" . }}
  labels:
    {{- include "niclend.selector" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "niclend.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "niclend.name" . }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
{{- end }}
