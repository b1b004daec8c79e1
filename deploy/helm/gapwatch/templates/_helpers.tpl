{{/* Short enough for the suffixes that this chart and a StatefulSet add. */}}
{{- define "gapwatch.name" -}}
{{- ternary .Release.Name (printf "%s-gapwatch" .Release.Name) (contains "gapwatch" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "gapwatch.selector" -}}
app.kubernetes.io/name: gapwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and the end of the name. Its last lines are labels, so more may follow. */}}
{{- define "gapwatch.metadata" -}}
{{- $root := first . -}}
name: {{ include "gapwatch.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace }}
labels:
  app.kubernetes.io/name: gapwatch
  app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* As JSON. */}}
{{- define "gapwatch.witnessArguments" -}}
{{- $brokers := .Values.witness.bootstrap | default .Values.bootstrap | toStrings | join "," -}}
{{- $arguments := list "witness" (print "--bootstrap=" $brokers) (print "--interval=" .Values.witness.interval) -}}
{{- if .Values.witness.secretName }}{{ $arguments = append $arguments "--command-config=/run/gapwatch/witness/client.properties" }}{{ end -}}
{{ toJson $arguments }}
{{- end }}

{{/* Never by `replicas`: a running pod either demands a PROXY header or refuses it, so scaling would cut clients off. */}}
{{- define "gapwatch.balanced" -}}
{{- $ownBalancer := hasKey .Values.config "proxy-protocol-from" -}}
{{- if and .Values.postgres.secretName (not $ownBalancer) (not .Values.witness.alone) }}true{{ end -}}
{{- end }}

{{- define "gapwatch.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "gapwatch.advertise" -}}
{{ .Values.advertise | default (printf "%s.%s" (include "gapwatch.name" .) (include "gapwatch.domain" .)) }}
{{- end }}

{{/* The Kafka ports by name, as JSON. */}}
{{- define "gapwatch.ports" -}}
{{- $ports := dict "bootstrap" (int .Values.port) -}}
{{- if not .Values.tls.sniHost -}}
  {{- if gt (add .Values.port 1 .Values.nodeIds.last) 65535 }}{{ fail "port + 1 + nodeIds.last is beyond 65535; use tls.sniHost" }}{{ end -}}
  {{- if gt (int .Values.nodeIds.first) (int .Values.nodeIds.last) }}{{ fail "nodeIds.first is above nodeIds.last" }}{{ end -}}
  {{- range untilStep (int .Values.nodeIds.first) (int (add1 .Values.nodeIds.last)) 1 -}}
    {{- $_ := set $ports (printf "broker-%d" .) (add $.Values.port 1 .) -}}
  {{- end -}}
{{- end -}}
{{ toJson $ports }}
{{- end }}

{{/* The Secrets to mount, by the folder that each is mounted as, as JSON. */}}
{{- define "gapwatch.certificates" -}}
{{- $mounted := dict -}}
{{- range $folder, $secret := dict
      "tls" .Values.tls.secretName
      "client-ca" .Values.tls.clientCaSecretName
      "client-crl" .Values.tls.clientCrlSecretName
      "upstream" .Values.upstreamTls.secretName
      "upstream-ca" .Values.upstreamTls.caSecretName
      "signer" .Values.upstreamTls.signerSecretName
      "identities" .Values.upstreamTls.identitiesSecretName
      "witness" (ternary .Values.witness.secretName "" .Values.witness.alone)
      "postgres-ca" .Values.postgres.caSecretName -}}
  {{- if $secret }}{{ $_ := set $mounted $folder $secret }}{{ end -}}
{{- end -}}
{{ toJson $mounted }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "gapwatch.podSpec" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
# Kubernetes would otherwise set GAPWATCH_* variables of its own.
enableServiceLinks: false
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "gapwatch.selector" . | nindent 8 }}
securityContext: {{ toJson $values.podSecurityContext }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gapwatch.containerSecurity" -}}
{readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}
