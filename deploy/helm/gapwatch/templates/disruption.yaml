{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component := include "gapwatch.balanced" . | empty | ternary (list "proxy") (list "proxy" "balancer") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gapwatch.metadata" (list $ (print "-" $component)) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "gapwatch.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
