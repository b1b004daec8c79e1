{{- if include "gapwatch.balanced" . }}
{{- /* Pod 0 rolls last, and until then would refuse the balancer's PROXY header. Alone, it rolls at once. */}}
{{- if gt (int .Values.replicas) 1 }}
  {{- $running := lookup "v1" "Service" .Release.Namespace (include "gapwatch.name" .) }}
  {{- if eq (dig "spec" "selector" "app.kubernetes.io/component" "" $running) "proxy" }}
    {{- fail "the running pod has no balancer yet, and would cut clients off: upgrade with replicas=1 first, then raise it" }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gapwatch.metadata" (list . "-balancer") | nindent 2 }}
data:
  haproxy.cfg: | {{- include "gapwatch.haproxy" . | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gapwatch.metadata" (list . "-balancer") | nindent 2 }}
spec:
  replicas: {{ int .Values.balancer.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "gapwatch.selector" (list . "balancer") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gapwatch.selector" (list . "balancer") | nindent 8 }}
      annotations:
        checksum/config: {{ include "gapwatch.haproxy" . | sha256sum | quote }}
    spec:
      {{- include "gapwatch.podSpec" (list . "balancer") | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 5 }}
      containers:
        - name: haproxy
          image: {{ quote .Values.balancer.image }}
          args: [-f, /etc/haproxy/haproxy.cfg]
          ports:
            - {name: probes, containerPort: {{ int .Values.admin.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: probes}
          lifecycle:
            preStop:
              exec: {command: [sleep, "{{ int .Values.drain.delaySeconds }}"]}
          resources: {{ toJson .Values.balancer.resources }}
          securityContext: {{ include "gapwatch.containerSecurity" . }}
          volumeMounts:
            - {name: config, mountPath: /etc/haproxy, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ include "gapwatch.name" . }}-balancer}}
---
# Whoever reaches a replica's Kafka ports can claim any client address in a PROXY header.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "gapwatch.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "gapwatch.selector" (list . "proxy") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "gapwatch.selector" (list . "balancer") | nindent 14 }}
    - ports: [{port: admin}]
{{- end }}
