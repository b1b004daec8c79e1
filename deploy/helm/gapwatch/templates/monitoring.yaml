{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "gapwatch.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # The rules take one job for one Kafka cluster.
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels: {{- include "gapwatch.selector" (list . "admin") | nindent 6 }}
  endpoints:
    - port: admin
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.admin.private }}
      authorization:
        credentials: {name: {{ quote .Values.admin.secretName }}, key: {{ quote .Values.admin.secretKey }}}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gapwatch.metadata" (list . "") | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups: {{- (.Files.Get "files/rules.yml" | fromYaml).groups | required "files/rules.yml must be a link to, or a copy of, monitoring/rules.yml" | toYaml | nindent 4 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gapwatch.metadata" (list . "-dashboard") | nindent 2 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  gapwatch.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
