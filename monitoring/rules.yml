# Prometheus rules for gapwatch. Give each Kafka cluster's replicas one `job`, under any name.
# Route `critical` to a pager, `warning` to a channel and `ticket` to a queue.
groups:
  - name: gapwatch-data
    rules:
      - alert: GapwatchDataLoss
        # Not increase() of a counter, which misses a first loss. Replicas agree on this gauge, so max pages once.
        expr: |
          time() - (
            max by (job, topic, group) (gapwatch_last_loss_timestamp_seconds{group!=""})
            or max by (job, topic, client_id) (gapwatch_last_loss_timestamp_seconds{group=""})
          ) < 24 * 3600
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.group $labels.client_id "A consumer" }} lost records of {{ $labels.topic }}'
          page_url: >-
            {{ with printf "gapwatch_build_info{job=%q}" $labels.job | query | sortByLabel "instance" -}}
            http://{{ . | first | label "instance" }}/#/?topic={{ $labels.topic }}{{ end }}
          runbook_url: docs/runbook.md#gapwatchdataloss

      - alert: GapwatchSuspectedLoss
        expr: |
          time() - (
            max by (job, topic, kind, group) (gapwatch_last_suspect_timestamp_seconds{group!=""})
            or max by (job, topic, kind, client_id) (gapwatch_last_suspect_timestamp_seconds{group=""})
          ) < 24 * 3600
        labels:
          severity: ticket
        annotations:
          summary: >-
            {{ or $labels.group $labels.client_id "A consumer" }} may have missed records of {{ $labels.topic }}
            ({{ $labels.kind }})
          runbook_url: docs/runbook.md#gapwatchsuspectedloss

      - alert: GapwatchConsumerStranded
        expr: |
          max by (job, topic, group, client_id) (gapwatch_consumer_stranded) == 1
          unless on (job, topic, group, client_id) gapwatch_guard_holds
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ or $labels.group $labels.client_id "A consumer" }} is stuck outside the log of {{ $labels.topic }}'
          runbook_url: docs/runbook.md#gapwatchconsumerstranded

      - alert: GapwatchConsumerHeld
        expr: count by (job, topic, group, client_id) (max by (job, topic, partition, group, client_id) (gapwatch_guard_holds))
        labels:
          severity: critical
        annotations:
          summary: >-
            The guard holds {{ or $labels.group $labels.client_id "a consumer" }} on {{ $labels.topic }} until it is
            released (partitions: {{ $value }})
          runbook_url: docs/runbook.md#gapwatchconsumerheld

      # Each consumer's standing, once: a group's commit, else its furthest member, else a client with no group.
      # The furthest, because a member that has lost its partition keeps its series for a while.
      - record: consumer:gapwatch_lag_records:min
        expr: |
          min by (job, topic, partition, group) (gapwatch_group_lag_records)
          or min by (job, topic, partition, group) (gapwatch_consumer_lag_records{group!=""})
          or min by (job, topic, partition, client_id) (gapwatch_consumer_lag_records{group=""})
      - record: consumer:gapwatch_headroom_offsets:max
        expr: |
          max by (job, topic, partition, group) (gapwatch_group_headroom_offsets)
          or max by (job, topic, partition, group) (gapwatch_consumer_headroom_offsets{group!=""})
          or max by (job, topic, partition, client_id) (gapwatch_consumer_headroom_offsets{group=""})
      - record: consumer:gapwatch_headroom_seconds:max
        expr: |
          max by (job, topic, partition, group) (gapwatch_group_headroom_seconds)
          or max by (job, topic, partition, group) (gapwatch_consumer_headroom_seconds{group!=""})
          or max by (job, topic, partition, client_id) (gapwatch_consumer_headroom_seconds{group=""})

      - alert: GapwatchLowHeadroom
        # Only a consumer in the older half of the log: one that keeps up with a short retention is in no danger.
        # Kafka Streams deletes from its repartition topics right behind its own commits.
        expr: |
          count by (job, topic, group, client_id) (
            consumer:gapwatch_lag_records:min{topic!~".+-repartition"} > 0
            and consumer:gapwatch_lag_records:min > consumer:gapwatch_headroom_offsets:max
            and (consumer:gapwatch_headroom_seconds:max < 3600 or consumer:gapwatch_headroom_offsets:max < 0)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The log start of {{ $labels.topic }} is reaching {{ or $labels.group $labels.client_id "a consumer" }}
            (partitions: {{ $value }})
          runbook_url: docs/runbook.md#gapwatchlowheadroom

  - name: gapwatch-coverage
    rules:
      - alert: GapwatchBlind
        expr: |
          sum by (job, instance, reason) (increase(gapwatch_unobserved_total{reason!~"bypass|restart|crash"}[5m])) > 0
          or label_replace(gapwatch_ledger_up == 0, "reason", "ledger_stuck", "", "")
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Traffic keeps passing {{ $labels.instance }} unobserved ({{ $labels.reason }})
          runbook_url: docs/runbook.md#gapwatchblind

      - alert: GapwatchWasBlind
        # Each run after a kill starts with crash at 1, so increase() would miss every kill but the first.
        expr: |
          sum by (job, instance, reason) (increase(gapwatch_unobserved_total{reason=~"queue_full|ledger_panic|crash"}[1h])) > 0
          or sum by (job, instance, reason) (gapwatch_unobserved_total{reason="crash"}) > 0
          and on (job, instance) time() - process_start_time_seconds < 3600
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.instance }} missed some traffic in the last hour ({{ $labels.reason }})'
          runbook_url: docs/runbook.md#gapwatchwasblind

      - alert: GapwatchBypassed
        expr: max by (job, group) (gapwatch_group_bypassing) == 1
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.group }} fetches round gapwatch, so its losses do not show'
          runbook_url: docs/runbook.md#gapwatchbypassed

  - name: gapwatch-health
    rules:
      - alert: GapwatchDown
        expr: |
          (max by (job) (max_over_time(gapwatch_build_info[1d])) unless max by (job) (gapwatch_build_info))
          or absent_over_time(gapwatch_build_info[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No gapwatch answers, so the clients behind it may be stalled
          runbook_url: docs/runbook.md#gapwatchdown

      - alert: GapwatchReplicaDown
        expr: up == 0 and on (job, instance) max_over_time(gapwatch_build_info[1d]) and on (job) gapwatch_build_info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The replica {{ $labels.instance }} does not answer
          runbook_url: docs/runbook.md#gapwatchreplicadown

      - alert: GapwatchStoreFailing
        expr: |
          label_replace(gapwatch_store_writable == 0, "store", "disk", "", "")
          or label_replace(gapwatch_shared_store_up == 0, "store", "postgres", "", "")
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot write to {{ $labels.store }}'
          runbook_url: docs/runbook.md#gapwatchstorefailing

      - alert: GapwatchBrokerDisplaced
        expr: gapwatch_routes_displaced > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} serves a broker on a port that clients may not reach'
          runbook_url: docs/runbook.md#gapwatchbrokerdisplaced

      - alert: GapwatchCertificateExpiring
        expr: gapwatch_certificate_expiry_timestamp_seconds - time() < 7 * 24 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.role }} certificate of {{ $labels.instance }} has less than a week left
          runbook_url: docs/runbook.md#gapwatchcertificateexpiring

      - alert: GapwatchReloadFailed
        expr: max by (job, instance) (gapwatch_config_reload_failed or gapwatch_certificate_reload_failed) == 1
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.instance }} refused a new config or certificate, and would not start with it'
          runbook_url: docs/runbook.md#gapwatchreloadfailed
