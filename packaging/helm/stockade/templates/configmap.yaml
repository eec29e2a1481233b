apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stockade.metadata" . | nindent 2 }}
data:
  {{- $url := required "Set `url` to where people will reach the server, such as https://stockade.example.com." .Values.url }}
  server.toml: {{ printf "url = %q\nbehind_proxy = true\n%s" (default "" $url) .Values.config | toJson }}
  {{- range $name, $text := omit .Values.files "server.toml" }}
  {{ $name | quote }}: {{ $text | toJson }}
  {{- end }}
