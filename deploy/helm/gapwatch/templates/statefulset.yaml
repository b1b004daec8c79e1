{{- $name := include "gapwatch.name" . }}
{{- $certificates := include "gapwatch.certificates" . | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gapwatch.metadata" (list . "") | nindent 2 }}
data:
  gapwatch.toml: | {{- include "gapwatch.config" . | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "gapwatch.metadata" (list . "") | nindent 2 }}
spec:
  serviceName: {{ $name }}-admin
  replicas: {{ int .Values.replicas }}
  podManagementPolicy: {{ .Values.podManagementPolicy | default "Parallel" }}
  selector:
    matchLabels: {{- include "gapwatch.selector" (list . "proxy") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gapwatch.selector" (list . "proxy") | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include "gapwatch.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "gapwatch.podSpec" (list . "proxy") | nindent 6 }}
      # The drain, and then the last checkpoint.
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 15 }}
      containers:
        - name: gapwatch
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- $command := ternary (include "gapwatch.witnessArguments" . | fromJsonArray) (list "run") .Values.witness.alone }}
          args: {{ append $command "--config=/etc/gapwatch/gapwatch.toml" | toJson }}
          env:
            {{- if hasKey $certificates "witness" }}
            - {name: KRB5_CONFIG, value: /run/gapwatch/witness/krb5.conf}
            {{- end }}
            # So that `kubectl exec ... gapwatch findings` finds the admin port.
            - {name: GAPWATCH_ADMIN, value: "0.0.0.0:{{ int .Values.admin.port }}"}
            {{- if .Values.postgres.caSecretName }}
            - {name: PGSSLROOTCERT, value: /run/gapwatch/postgres-ca/ca.crt}
            {{- end }}
            {{- range $variable, $from := dict "GAPWATCH_ADMIN_TOKEN" .Values.admin "GAPWATCH_POSTGRES_URL" .Values.postgres "GAPWATCH_WEBHOOK" .Values.webhook }}
            {{- if $from.secretName }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote $from.secretName }}, key: {{ quote $from.secretKey }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: admin, containerPort: {{ int .Values.admin.port }}}
            - {name: bootstrap, containerPort: {{ int .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
            {{- if include "gapwatch.balanced" . }}
            # Time for the balancer to find a new pod before the next one may stop. It does not wait for this probe.
            # Not minReadySeconds, which a disruption budget ignores, as do parallel pods in many Kubernetes versions.
            initialDelaySeconds: 30
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext: {{ include "gapwatch.containerSecurity" . }}
          volumeMounts:
            - {name: config, mountPath: /etc/gapwatch, readOnly: true}
            - {name: data, mountPath: /var/lib/gapwatch}
            - {name: tmp, mountPath: /tmp}
            {{- range $folder, $_ := $certificates }}
            - {name: {{ $folder }}, mountPath: /run/gapwatch/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- range $folder, $secret := $certificates }}
        - {name: {{ $folder }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.persistence.size }}}
        {{- end }}
