# The demo: `docker compose up --build`. A consumer loses records within a minute, and it shows on
#   http://localhost:9469 (gapwatch), http://localhost:9090/alerts (Prometheus) and http://localhost:3000 (Grafana).
# The services share the broker's network, so `localhost` means the same in each of them and on the host.
name: gapwatch

services:
  kafka:
    image: &kafka-image apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports:
      - 127.0.0.1:9092:9092 # Kafka itself, for `recover` and `audit`
      - 127.0.0.1:19092:19092 # gapwatch, where clients bootstrap
      - 127.0.0.1:19094:19094 # gapwatch, for broker 1
      - 127.0.0.1:9469:9469
      - 127.0.0.1:9090:9090
      - 127.0.0.1:3000:3000
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9092"]
      interval: 2s
      start_period: 2m

  gapwatch:
    build: .
    network_mode: service:kafka
    command: [run, --bootstrap=localhost:9092, --listen=0.0.0.0:19092, --advertise=localhost, --admin=0.0.0.0:9469]
    environment:
      # The page asks for it when you acknowledge an incident.
      GAPWATCH_ADMIN_TOKEN: ${GAPWATCH_ADMIN_TOKEN:-demo}
      GAPWATCH_DELETE_ONLY: orders
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, gapwatch, findings, --limit=1]
      interval: 5s

  witness:
    build: .
    network_mode: service:kafka
    command: [witness, --bootstrap=localhost:9092, --report-to=localhost:9469, --interval=5s]
    environment:
      GAPWATCH_ADMIN_TOKEN: ${GAPWATCH_ADMIN_TOKEN:-demo}
    read_only: true
    cap_drop: [ALL]

  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: service:kafka
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/rules.yml:/etc/prometheus/rules.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    network_mode: service:kafka
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/gapwatch.json
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/gapwatch.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/gapwatch.yml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/gapwatch.json:ro

  workload:
    image: *kafka-image
    network_mode: service:kafka
    init: true
    entrypoint: [bash, /workload]
    environment:
      BROKERS: localhost:9092
      PROXY: localhost:19092
      TOPIC: orders
      GROUP: billing
    volumes:
      - ./deploy/compose/workload:/workload:ro
    depends_on:
      kafka: {condition: service_healthy}
      gapwatch: {condition: service_healthy}
