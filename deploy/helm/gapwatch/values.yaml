# The brokers' own addresses, such as [kafka-bootstrap:9092]. Required.
bootstrap: []

# A Service must list its ports, and each broker has its own: `port` + 1 + its node id. Clients cannot reach a broker
# whose id is outside this range, so leave room to grow. `tls.sniHost` needs no such ports.
nodeIds:
  first: 0
  last: 15

# The name that clients dial. The default is the Service's name inside the cluster.
advertise: ""
port: 19092
clusterDomain: cluster.local

# More than one needs `postgres`.
replicas: 1
# So that a pod that cannot start keeps no other from starting. Kubernetes refuses to change it later.
podManagementPolicy: Parallel

image:
  repository: gapwatch
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any other key of gapwatch's config file. Secrets do not belong here: this becomes a ConfigMap.
#   delete-only: [orders, "payments-*"]
#   consumer: [{client-id: "task-*", name: ingest, owner: search-team}]
#   ignore: [{group: "dashboard-*"}]
config:
  log-format: json

# Towards clients. gapwatch follows renewals of each Secret without a restart.
tls:
  # With tls.crt and tls.key, as cert-manager writes it.
  secretName: ""
  # With ca.crt. Clients must then show a certificate.
  clientCaSecretName: ""
  # With ca.crl, the list of revoked client certificates.
  clientCrlSecretName: ""
  # Serves every broker on `port`, under a name such as b{id}.kafka.example.com.
  sniHost: ""

# Towards the brokers.
upstreamTls:
  enabled: false
  # With ca.crt. The default is the system's authorities.
  caSecretName: ""
  # For brokers that demand a certificate, one of these three: see docs/security.md.
  # With tls.crt and tls.key of a CA that certifies each client's own identity.
  signerSecretName: ""
  # With a certificate and a key for each client's subject, under any names.
  identitiesSecretName: ""
  # With tls.crt and tls.key, shown for all clients. It needs config.lend-upstream-identity.
  secretName: ""

admin:
  port: 9469
  # The bearer token. Without one, nobody can acknowledge an incident or release a hold.
  secretName: ""
  secretKey: admin-token
  # Reading needs the token too.
  private: false

# The URL of the database that replicas share. It puts the `balancer` in front, even of one, so that scaling cuts nobody off.
postgres:
  secretName: ""
  secretKey: postgres-url
  # With ca.crt, the authority of the database's certificate. It takes the place of sslrootcert in the URL.
  caSecretName: ""

# Webhooks, one a line, as --webhook takes them. Set config.page-url for their links.
webhook:
  secretName: ""
  secretKey: webhook

# A read-only Kafka client that finds what no traffic shows. It needs admin.secretName to report.
witness:
  enabled: false
  # Runs it in the proxy's place, on the same volume: no client changes. Turn this off later to add the proxy.
  alone: false
  interval: 15s
  # The default is `bootstrap`.
  bootstrap: []
  # With client.properties, the files that it names, and krb5.conf for Kerberos. It is mounted at /run/gapwatch/witness.
  secretName: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}

drain:
  # How long a stopping pod keeps accepting, so that the Service and the balancer notice first.
  delaySeconds: 10
  # How long requests in flight may then take.
  timeoutSeconds: 20

service:
  type: ClusterIP
  annotations: {}
  loadBalancerSourceRanges: []

# A Service's own affinity holds for one port only, and a client uses one port for each broker. So HAProxy hashes the
# client's address over the replicas, on all ports alike. It comes with `postgres`, unless config.proxy-protocol-from
# names a balancer of your own for a single replica.
balancer:
  replicas: 2
  image: haproxy:3.2-alpine
  maxConnections: 20000
  # Where gapwatch believes a PROXY header from. A NetworkPolicy admits only the balancer; if your cluster does not
  # enforce those, narrow this to the pods' network.
  networks: [0.0.0.0/0, "::/0"]
  resources:
    requests: {cpu: 250m, memory: 128Mi}

persistence:
  enabled: true
  size: 2Gi
  storageClass: ""

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# No CPU limit: a throttled proxy delays every client.
resources:
  requests: {cpu: 500m, memory: 256Mi}

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
