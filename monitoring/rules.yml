# Prometheus rules for gapwatch. Give each Kafka cluster's replicas one `job`, under any name.
# Route `critical` to a pager, `warning` to a channel and `ticket` to a queue, and each to its team by `owner`.
groups:
  - name: gapwatch-data
    rules:
      # The replicas that cannot be scraped, and for which no other speaks. What they said last stands, so that a failed
      # scrape resolves no alert. last_over_time() would also bring back a loss that has been acknowledged.
      - record: instance:gapwatch_silent:bool
        expr: |
          group by (job, instance) (
            (up == 0 and on (job) gapwatch_build_info unless on (job) gapwatch_shared_store_up == 1)
            or (max_over_time(gapwatch_build_info[1d]) unless on (job) gapwatch_build_info)
          )
      - record: instance:gapwatch_last_loss_timestamp_seconds:last
        expr: |
          gapwatch_last_loss_timestamp_seconds
          or (instance:gapwatch_last_loss_timestamp_seconds:last and on (job, instance) instance:gapwatch_silent:bool)
      - record: instance:gapwatch_last_suspect_timestamp_seconds:last
        expr: |
          gapwatch_last_suspect_timestamp_seconds
          or (instance:gapwatch_last_suspect_timestamp_seconds:last and on (job, instance) instance:gapwatch_silent:bool)
      - record: instance:gapwatch_guard_holds:last
        expr: |
          gapwatch_guard_holds or (instance:gapwatch_guard_holds:last and on (job, instance) instance:gapwatch_silent:bool)

      - alert: GapwatchDataLoss
        # Not increase() of a counter, which misses a first loss. Replicas agree on this gauge, so max pages once.
        expr: |
          time() - (
            max by (job, topic, consumer, owner, group) (instance:gapwatch_last_loss_timestamp_seconds:last{group!=""})
            or max by (job, topic, consumer, owner, client_id) (instance:gapwatch_last_loss_timestamp_seconds:last{group=""})
          ) < 24 * 3600
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.consumer $labels.group $labels.client_id "A consumer" }} lost records of {{ $labels.topic }}'
          page_url: &page_url >-
            {{ with printf "gapwatch_build_info{job=%q} or on (job) instance:gapwatch_silent:bool{job=%q}" $labels.job $labels.job | query | sortByLabel "instance" -}}
            http://{{ . | first | label "instance" }}/#/?topic={{ urlquery $labels.topic }}&consumer={{ urlquery $labels.consumer }}{{ end }}
          runbook_url: docs/runbook.md#gapwatchdataloss

      - alert: GapwatchSuspectedLoss
        expr: |
          time() - (
            max by (job, topic, kind, consumer, owner, group) (instance:gapwatch_last_suspect_timestamp_seconds:last{group!=""})
            or max by (job, topic, kind, consumer, owner, client_id) (instance:gapwatch_last_suspect_timestamp_seconds:last{group=""})
          ) < 24 * 3600
        labels:
          severity: ticket
        annotations:
          summary: >-
            {{ or $labels.consumer $labels.group $labels.client_id "A consumer" }} may have missed records of
            {{ $labels.topic }} ({{ $labels.kind }})
          page_url: *page_url
          runbook_url: docs/runbook.md#gapwatchsuspectedloss

      - alert: GapwatchConsumerStranded
        expr: |
          max by (job, topic, consumer, owner, group, client_id) (gapwatch_consumer_stranded) == 1
          unless on (job, topic, group, client_id) gapwatch_guard_holds
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.consumer $labels.group $labels.client_id "A consumer" }} is stuck outside the log of {{ $labels.topic }}
          runbook_url: docs/runbook.md#gapwatchconsumerstranded

      - alert: GapwatchConsumerHeld
        expr: |
          count by (job, topic, consumer, owner, group, client_id) (
            max by (job, topic, partition, consumer, owner, group, client_id) (instance:gapwatch_guard_holds:last)
          )
        labels:
          severity: critical
        annotations:
          summary: >-
            The guard holds {{ or $labels.consumer $labels.group $labels.client_id "a consumer" }} on {{ $labels.topic }}
            until it is released (partitions: {{ $value }})
          page_url: *page_url
          runbook_url: docs/runbook.md#gapwatchconsumerheld

      # Each consumer's standing, once: a group's commit, else its furthest member, else a client with no group.
      # The furthest, because a member that has lost its partition keeps its series for a while.
      - record: consumer:gapwatch_lag_records:min
        expr: |
          min by (job, topic, partition, consumer, owner, group) (gapwatch_group_lag_records)
          or min by (job, topic, partition, consumer, owner, group) (gapwatch_consumer_lag_records{group!=""})
          or min by (job, topic, partition, consumer, owner, client_id) (gapwatch_consumer_lag_records{group=""})
      - record: consumer:gapwatch_headroom_offsets:max
        expr: |
          max by (job, topic, partition, consumer, owner, group) (gapwatch_group_headroom_offsets)
          or max by (job, topic, partition, consumer, owner, group) (gapwatch_consumer_headroom_offsets{group!=""})
          or max by (job, topic, partition, consumer, owner, client_id) (gapwatch_consumer_headroom_offsets{group=""})
      - record: consumer:gapwatch_headroom_seconds:max
        expr: |
          max by (job, topic, partition, consumer, owner, group) (gapwatch_group_headroom_seconds)
          or max by (job, topic, partition, consumer, owner, group) (gapwatch_consumer_headroom_seconds{group!=""})
          or max by (job, topic, partition, consumer, owner, client_id) (gapwatch_consumer_headroom_seconds{group=""})

      # Only a consumer in the older half of the log: one that keeps up with a short retention is in no danger.
      # Kafka Streams deletes from its repartition topics right behind its own commits.
      # A slow consumer's figures go stale between its Fetches, so its last state stands for a while.
      - record: consumer:gapwatch_near_log_start:bool
        expr: |
          group without () (
            consumer:gapwatch_lag_records:min{topic!~".+-repartition"} > 0
            and consumer:gapwatch_lag_records:min > consumer:gapwatch_headroom_offsets:max
            and (consumer:gapwatch_headroom_seconds:max < 3600 or consumer:gapwatch_headroom_offsets:max < 0)
          )
          or 0 * consumer:gapwatch_lag_records:min

      - alert: GapwatchLowHeadroom
        expr: |
          count by (job, topic, consumer, owner, group, client_id) (last_over_time(consumer:gapwatch_near_log_start:bool[15m]) == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The log start of {{ $labels.topic }} is reaching
            {{ or $labels.consumer $labels.group $labels.client_id "a consumer" }} (partitions: {{ $value }})
          runbook_url: docs/runbook.md#gapwatchlowheadroom

      - alert: GapwatchPartitionBlocked
        expr: max by (job, topic, partition) (gapwatch_partition_blocked_seconds) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            An open transaction has kept read_committed consumers of {{ $labels.topic }}-{{ $labels.partition }} waiting
            for {{ humanizeDuration $value }}
          page_url: *page_url
          runbook_url: docs/runbook.md#gapwatchpartitionblocked

      - alert: GapwatchWritesRejected
        # The second line is for a counter's first value, which increase() misses.
        expr: |
          group by (job, topic, client_id, consumer, owner, error) (
            increase(gapwatch_rejected_records_total[1h]) > 0
            or (gapwatch_rejected_records_total > 0 unless last_over_time(gapwatch_rejected_records_total[1d] offset 1h))
          )
        labels:
          severity: ticket
        annotations:
          summary: The brokers refused records that {{ $labels.client_id }} wrote to {{ $labels.topic }} ({{ $labels.error }})
          page_url: *page_url
          runbook_url: docs/runbook.md#gapwatchwritesrejected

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
        expr: max by (job, consumer, owner, group) (gapwatch_group_bypassing) == 1
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.group }} fetches round gapwatch, so its losses do not show'
          runbook_url: docs/runbook.md#gapwatchbypassed

      - alert: GapwatchGroupUnseen
        # Not where another replica sees it.
        expr: |
          count by (job, topic, consumer, owner, group) (
            min by (job, topic, partition, consumer, owner, group) (gapwatch_group_unseen_seconds) > 1800
            unless on (job, topic, partition, group) gapwatch_group_lag_records
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.group }} is no longer seen on {{ $labels.topic }}, so retention can pass it unnoticed
            (partitions: {{ $value }})
          runbook_url: docs/runbook.md#gapwatchgroupunseen

      - alert: GapwatchWitnessFailing
        expr: |
          label_replace(max by (job) (gapwatch_witness_up) == 0, "reason", "silent", "", "")
          or label_replace(
            max by (job) (max_over_time(gapwatch_witness_up[1d])) unless max by (job) (gapwatch_witness_up),
            "reason", "silent", "", "")
          or label_replace(min by (job) (gapwatch_witness_denied_topics) > 0, "reason", "denied", "", "")
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The witness is {{ $labels.reason }}, so a stopped group can lose records unnoticed
          runbook_url: docs/runbook.md#gapwatchwitnessfailing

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

      # The time is counted for the job: a pod that crash-loops comes back under a new address, or for a moment.
      - record: job:gapwatch_up:min
        expr: min by (job) (up) and on (job) gapwatch_build_info
      - alert: GapwatchReplicaDown
        expr: up == 0 and on (job) gapwatch_build_info and on (job) avg_over_time(job:gapwatch_up:min[10m]) <= 0.5
        for: 1m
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

      - alert: GapwatchWebhookStuck
        expr: max by (job, webhook) (gapwatch_webhook_oldest_waiting_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: Messages for the webhook {{ $labels.webhook }} have waited for {{ humanizeDuration $value }}
          runbook_url: docs/runbook.md#gapwatchwebhookstuck

      - alert: GapwatchBrokerDisplaced
        expr: gapwatch_routes_displaced > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} serves a broker on a port that clients may not reach'
          runbook_url: docs/runbook.md#gapwatchbrokerdisplaced

      - alert: GapwatchClosingConnections
        # A port scan can reach the last two limits once, so they must go on.
        expr: |
          increase(gapwatch_limit_reached_total{limit=~"connections.*|file_descriptors|frame_memory|routes"}[10m]) > 0
          or increase(gapwatch_limit_reached_total{limit=~"frame_size|handshake_time"}[10m]) > 0
          and increase(gapwatch_limit_reached_total[50m] offset 10m) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} closes connections at its limit ({{ $labels.limit }})'
          runbook_url: docs/runbook.md#gapwatchclosingconnections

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
