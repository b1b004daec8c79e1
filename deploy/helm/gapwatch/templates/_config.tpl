{{/* gapwatch.toml. Values are written as JSON, which TOML reads alike: toToml would turn each integer into a float. */}}
{{- define "gapwatch.config" -}}
{{- $values := .Values -}}
{{- if not $values.bootstrap }}{{ fail "set bootstrap to the brokers' own addresses: --set bootstrap=kafka:9092" }}{{ end -}}
{{- $own := dict
      "bootstrap" $values.bootstrap
      "listen" (printf "0.0.0.0:%d" (int $values.port))
      "advertise" (include "gapwatch.advertise" .)
      "admin" (printf "0.0.0.0:%d" (int $values.admin.port))
      "admin-private" $values.admin.private
      "upstream-tls" $values.upstreamTls.enabled
      "data-dir" "/var/lib/gapwatch"
      "drain-delay" (printf "%ds" (int $values.drain.delaySeconds))
      "drain-timeout" (printf "%ds" (int $values.drain.timeoutSeconds)) -}}
{{- if $values.tls.secretName -}}
  {{- $_ := merge $own (dict "tls-cert" "/run/gapwatch/tls/tls.crt" "tls-key" "/run/gapwatch/tls/tls.key") -}}
{{- end -}}
{{- if $values.tls.clientCaSecretName }}{{ $_ := set $own "tls-client-ca" "/run/gapwatch/client-ca/ca.crt" }}{{ end -}}
{{- if $values.tls.clientCrlSecretName }}{{ $_ := set $own "tls-client-crl" "/run/gapwatch/client-crl/ca.crl" }}{{ end -}}
{{- with $values.tls.sniHost }}{{ $_ := set $own "sni-host" . }}{{ end -}}
{{- if $values.upstreamTls.signerSecretName -}}
  {{- $_ := merge $own (dict "upstream-signer-cert" "/run/gapwatch/signer/tls.crt" "upstream-signer-key" "/run/gapwatch/signer/tls.key") -}}
{{- end -}}
{{- if $values.upstreamTls.identitiesSecretName }}{{ $_ := set $own "upstream-identities" "/run/gapwatch/identities" }}{{ end -}}
{{- if $values.upstreamTls.secretName -}}
  {{- if not (get $values.config "lend-upstream-identity") -}}
    {{- fail "upstreamTls.secretName gives every client its rights: use signerSecretName or identitiesSecretName, or set config.lend-upstream-identity" -}}
  {{- end -}}
  {{- $_ := merge $own (dict "upstream-cert" "/run/gapwatch/upstream/tls.crt" "upstream-key" "/run/gapwatch/upstream/tls.key") -}}
{{- end -}}
{{- if $values.upstreamTls.caSecretName }}{{ $_ := set $own "upstream-ca" "/run/gapwatch/upstream-ca/ca.crt" }}{{ end -}}
{{- if and (gt (int $values.replicas) 1) (not $values.postgres.secretName) -}}
  {{- fail "replicas share their findings through PostgreSQL: set postgres.secretName" -}}
{{- end -}}
{{- if and (gt (int $values.replicas) 1) (hasKey $values.config "proxy-protocol-from") -}}
  {{- fail "replicas need the chart's balancer: remove config.proxy-protocol-from" -}}
{{- end -}}
{{- if include "gapwatch.balanced" . }}{{ $_ := set $own "proxy-protocol-from" $values.balancer.networks }}{{ end -}}
{{- if and $values.admin.private (not $values.admin.secretName) }}{{ fail "admin.private needs admin.secretName" }}{{ end -}}
{{- range $key, $value := $values.config -}}
  {{- if or (hasKey $own $key) (has $key (list "admin-token" "postgres-url" "webhook")) -}}
    {{- fail (printf "config.%s is set by the chart: see its own value for that in values.yaml" $key) -}}
  {{- end -}}
  {{- if not (has $key (list "consumer" "ignore")) }}{{ $_ := set $own $key $value }}{{ end -}}
{{- end -}}
{{- range $key, $value := $own }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- range $table := list "consumer" "ignore" }}
{{- range index $values.config $table }}

[[{{ $table }}]]
{{- range $key, $glob := . }}
{{ $key }} = {{ toString $glob | toJson }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* haproxy.cfg. A server with no port is dialled on the port that the client came in on. */}}
{{- define "gapwatch.haproxy" -}}
{{- $name := include "gapwatch.name" . -}}
global
  maxconn {{ int .Values.balancer.maxConnections }}
  log stderr format raw local0 notice
  hard-stop-after {{ int .Values.drain.timeoutSeconds }}s

defaults
  log global
  timeout connect 2s
  # gapwatch and the brokers close idle connections themselves.
  timeout client 1h
  timeout server 1h
  option tcpka

resolvers cluster
  parse-resolv-conf

listen kafka
  mode tcp
  {{- range include "gapwatch.ports" . | fromJson }}
  bind 0.0.0.0:{{ int . }}
  {{- end }}
  # The hash depends on the ids alone, so every balancer sends a client to the same replica.
  balance source
  hash-type consistent
  option redispatch
  option httpchk GET /readyz
  timeout check 5s
  default-server send-proxy-v2 check port {{ int .Values.admin.port }} inter 1s fall 2 rise 2 resolvers cluster init-addr none
  {{- range until (int .Values.replicas) }}
  server replica-{{ . }} {{ $name }}-{{ . }}.{{ $name }}-admin.{{ include "gapwatch.domain" $ }} id {{ add1 . }}
  {{- end }}

frontend probes
  mode http
  bind 0.0.0.0:{{ int .Values.admin.port }}
  monitor-uri /readyz
  monitor fail if { nbsrv(kafka) eq 0 }
{{ end }}
