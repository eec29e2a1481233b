{{- define "stockade.name" -}}
{{ ternary .Release.Name (printf "%s-stockade" .Release.Name) (contains "stockade" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "stockade.selector" -}}
app.kubernetes.io/name: stockade
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stockade.metadata" -}}
name: {{ include "stockade.name" . }}
labels:
  {{- include "stockade.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
