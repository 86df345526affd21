{{- define "niclend.installer" -}}
- name: install
  {{- include "niclend.image" . | nindent 2 }}
  command: [niclend]
  args:
    {{- if .Values.cni.uninstall }}
    - uninstall-cni
    - --state-dir=/host/state
    {{- else }}
    - install-cni
    {{- range .Values.cni.dropIns }}
    - --drop-in={{ . }}
    {{- end }}
    {{- end }}
    - --cni-bin-dir=/host/cni
  resources:
    {{- toYaml .Values.cni.resources | nindent 4 }}
  {{- /* The plugins' directory often belongs to whoever made their archive. */}}
  {{- include "niclend.securityContext" (list . (list "DAC_OVERRIDE")) | nindent 2 }}
  volumeMounts:
    - {name: cni-bin, mountPath: /host/cni}
    {{- if .Values.cni.uninstall }}
    - {name: state, mountPath: /host/state}
    {{- end }}
{{- end }}

{{- if .Values.cni.enabled }}
{{ include "niclend.daemonSet" (dict "root" . "component" "cni" "values" .Values.cni "hostPID" true "args" (list "recover" "--watch")) }}
{{- end }}
