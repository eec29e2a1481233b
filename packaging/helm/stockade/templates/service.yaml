apiVersion: v1
kind: Service
metadata:
  {{- include "stockade.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  selector:
    {{- include "stockade.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 80, targetPort: http }
