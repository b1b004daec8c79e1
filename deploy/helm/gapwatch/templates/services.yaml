{{- if not .Values.witness.alone }}
apiVersion: v1
kind: Service
metadata: {{- include "gapwatch.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Keeps the client's address, which names it in findings and picks its replica.
  externalTrafficPolicy: Local
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "gapwatch.selector" (list . (include "gapwatch.balanced" . | empty | ternary "proxy" "balancer")) | nindent 4 }}
  ports:
    {{- range $name, $port := include "gapwatch.ports" . | fromJson }}
    - {name: {{ $name }}, port: {{ int $port }}, appProtocol: tcp}
    {{- end }}
---
{{- end }}
# It also gives each replica the name under which the balancer finds it, ready or not.
apiVersion: v1
kind: Service
metadata: {{- include "gapwatch.metadata" (list . "-admin") | nindent 2 }}
    app.kubernetes.io/component: admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "gapwatch.selector" (list . "proxy") | nindent 4 }}
  ports:
    - {name: admin, port: {{ int .Values.admin.port }}}
