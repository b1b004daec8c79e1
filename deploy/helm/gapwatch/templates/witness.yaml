{{- if and .Values.witness.enabled (not .Values.witness.alone) }}
{{- if not .Values.admin.secretName }}{{ fail "the witness reports under the admin token: set admin.secretName" }}{{ end }}
{{- $name := include "gapwatch.name" . }}
{{- $replicas := list }}
{{- range until (int .Values.replicas) }}
{{- $replicas = append $replicas (printf "%s-%d.%s-admin.%s:%d" $name . $name (include "gapwatch.domain" $) (int $.Values.admin.port)) }}
{{- end }}
# A pod of its own, so that no proxy holds a Kafka login.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gapwatch.metadata" (list . "-witness") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "gapwatch.selector" (list . "witness") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gapwatch.selector" (list . "witness") | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "gapwatch.podSpec" (list . "witness") | nindent 6 }}
      containers:
        - name: witness
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ append (include "gapwatch.witnessArguments" . | fromJsonArray) (print "--report-to=" (join "," $replicas)) | toJson }}
          env:
            - {name: GAPWATCH_LOG_FORMAT, value: {{ get .Values.config "log-format" | quote }}}
            - name: GAPWATCH_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.admin.secretName }}, key: {{ quote .Values.admin.secretKey }}}
            {{- if .Values.witness.secretName }}
            - {name: KRB5_CONFIG, value: /run/gapwatch/witness/krb5.conf}
            {{- end }}
          resources: {{ toJson .Values.witness.resources }}
          securityContext: {{ include "gapwatch.containerSecurity" . }}
          {{- with .Values.witness.secretName }}
          volumeMounts: [{name: witness, mountPath: /run/gapwatch/witness, readOnly: true}]
      volumes: [{name: witness, secret: {secretName: {{ quote . }}}}]
          {{- end }}
{{- end }}
