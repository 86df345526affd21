{{- define "niclend.nriRules" -}}
- apiGroups: [niclend.dev]
  resources: [podnetworkprofiles]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- if .Values.nri.enabled }}
{{- $socket := .Values.paths.nriSocket }}
{{ include "niclend.daemonSet" (dict "root" . "component" "nri" "values" .Values.nri "hostPID" .Values.nri.hostPID
  "rules" (include "niclend.nriRules" .) "args" (list (print "--nri-socket=" $socket))
  "mounts" (list (dict "name" "nri" "path" (dir $socket) "readOnly" true))) }}
{{- end }}
