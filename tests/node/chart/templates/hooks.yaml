{{- define "pod" -}}
restartPolicy: Never
serviceAccountName: hooks
containers:
  - name: hook
    image: {{ .image }}
    envFrom:
      - configMapRef: {name: hooks}
    command:
      - sh
      - -ec
      - |
        wget -qO- $recorder/start/{{ .name }}/$version
        sleep 0.3
        wget -qO- $recorder/end/{{ .name }}/$version
{{- end }}

{{- define "first" -}}
helm.sh/hook: pre-install,post-install,pre-upgrade,post-upgrade,pre-delete,post-delete,pre-rollback,post-rollback,test
helm.sh/hook-weight: "-10"
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hooks
  annotations: {{- include "first" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hooks
  annotations: {{- include "first" . | nindent 4 }}
data:
  recorder: {{ .Values.recorder }}
  version: "{{ .Values.version }}"
{{- range .Values.hooks }}
{{- $pod := include "pod" (dict "name" .name "image" $.Values.image) }}
---
apiVersion: {{ eq .kind "Job" | ternary "batch/v1" "v1" }}
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  annotations:
    helm.sh/hook: {{ .events }}
    {{- with .weight }}
    helm.sh/hook-weight: {{ quote . }}
    {{- end }}
    {{- with .policy }}
    helm.sh/hook-delete-policy: {{ . }}
    {{- end }}
{{- if eq .kind "Job" }}
spec:
  backoffLimit: 0
  template:
    spec: {{- $pod | nindent 6 }}
{{- else }}
spec: {{- $pod | nindent 2 }}
{{- end }}
{{- end }}
