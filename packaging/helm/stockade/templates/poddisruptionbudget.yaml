apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stockade.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stockade.selector" . | nindent 6 }}
