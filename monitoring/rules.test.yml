# promtool test rules monitoring/rules.test.yml
# Most cases read ALERTS whole, so they also show that nothing else fires.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a first loss pages at once, once across replicas and members, until it is acknowledged
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a:9469"}', values: 1x30}
      - {series: 'gapwatch_build_info{job="g", instance="b:9469"}', values: 1x30}
      - series: gapwatch_last_loss_timestamp_seconds{job="g", instance="a:9469", client_id="one", consumer="billing & co", owner="payments", group="billing", topic="orders", recoverable="false"}
        values: _x5 300x9 stale
      - series: gapwatch_last_loss_timestamp_seconds{job="g", instance="b:9469", client_id="two", consumer="billing & co", owner="payments", group="billing", topic="orders", recoverable="true"}
        values: _x5 300x9 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: GapwatchDataLoss, exp_alerts: []}
      - eval_time: 5m
        alertname: GapwatchDataLoss
        exp_alerts:
          - exp_labels: {job: g, consumer: billing & co, owner: payments, group: billing, topic: orders, severity: critical}
            exp_annotations:
              summary: billing & co lost records of orders
              page_url: http://a:9469/#/?topic=orders&consumer=billing+%26+co
              runbook_url: docs/runbook.md#gapwatchdataloss
      - {eval_time: 15m, alertname: GapwatchDataLoss, exp_alerts: []}

  - name: a loss that two replicas have counted pages once, without a break when one dies, and the counters page nobody
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x4 stale}
      - {series: 'gapwatch_build_info{job="g", instance="b"}', values: 1x10}
      - {series: 'gapwatch_lost_records_total{job="g", instance="a", client_id="flink", topic="orders"}', values: 0 30x3 stale}
      - {series: 'gapwatch_lost_records_total{job="g", instance="b", client_id="flink", topic="orders"}', values: 0 0 0 30x7}
      - {series: 'gapwatch_last_loss_timestamp_seconds{job="g", instance="a", client_id="flink", topic="orders"}', values: _ 60x3 stale}
      - {series: 'gapwatch_last_loss_timestamp_seconds{job="g", instance="b", client_id="flink", topic="orders"}', values: _x3 180x4 stale}
    promql_expr_test:
      - expr: count_over_time(ALERTS[10m])
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="GapwatchDataLoss", alertstate="firing", severity="critical", job="g", client_id="flink", topic="orders"}', value: 7}

  - name: a loss with no group is its client's, a suspect is a ticket, and both end after a day
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x10}
      - {series: 'gapwatch_last_loss_timestamp_seconds{job="g", instance="a", client_id="flink", topic="orders"}', values: -86100x10}
      - {series: 'gapwatch_last_suspect_timestamp_seconds{job="g", instance="a", client_id="c", group="audit", topic="logs", kind="jump"}', values: -86100x10}
    promql_expr_test:
      - expr: &firing count without (alertstate, job) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="GapwatchDataLoss", severity="critical", client_id="flink", topic="orders"}', value: 1}
          - {labels: '{alertname="GapwatchSuspectedLoss", severity="ticket", group="audit", topic="logs", kind="jump"}', value: 1}
      - {expr: *firing, eval_time: 5m, exp_samples: []}

  - name: a failed scrape resolves nothing, and brings back nothing that was acknowledged
    interval: 1m
    input_series:
      - {series: 'up{job="g", instance="a"}', values: 1x4 0x19 1x5}
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x4 stale _x19 1x5}
      - {series: 'gapwatch_last_loss_timestamp_seconds{job="g", instance="a", consumer="open"}', values: 0x4 stale _x19 0x2 stale}
      - {series: 'gapwatch_last_loss_timestamp_seconds{job="g", instance="a", consumer="acknowledged"}', values: 0x2 stale}
      - {series: 'gapwatch_last_suspect_timestamp_seconds{job="g", instance="a", consumer="open"}', values: 0x4 stale _x19 0x2 stale}
      - {series: 'gapwatch_guard_holds{job="g", instance="a", consumer="open"}', values: 1x4 stale _x19 1x2 stale}
    promql_expr_test:
      - expr: count by (alertname, consumer) (count_over_time(ALERTS{consumer!=""}[1h]) == 28)
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GapwatchDataLoss", consumer="open"}', value: 1}
          - {labels: '{alertname="GapwatchSuspectedLoss", consumer="open"}', value: 1}
          - {labels: '{alertname="GapwatchConsumerHeld", consumer="open"}', value: 1}
      - {expr: 'ALERTS{consumer="acknowledged"}', eval_time: 6m, exp_samples: []}
      - {expr: ALERTS, eval_time: 28m, exp_samples: []}

  - name: a dead replica's loss stands, unless a replica that shares its store says otherwise
    interval: 1m
    input_series:
      - {series: 'up{job="apart", instance="a"}', values: 1x1 0x9}
      - {series: 'up{job="shared", instance="a"}', values: 1x1 0x9}
      - {series: 'gapwatch_build_info{job="apart", instance="b"}', values: 1x10}
      - {series: 'gapwatch_build_info{job="shared", instance="b"}', values: 1x10}
      - {series: 'gapwatch_shared_store_up{job="shared", instance="b"}', values: 1x10}
      - {series: 'gapwatch_last_loss_timestamp_seconds{job="apart", instance="a"}', values: 0x1 stale}
      - {series: 'gapwatch_last_loss_timestamp_seconds{job="shared", instance="a"}', values: 0x1 stale}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="GapwatchDataLoss"})
        eval_time: 10m
        exp_samples: [{labels: '{job="apart"}', value: 1}]

  - name: a consumer that stays stranded warns, and one that resets does not
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x10}
      - {series: 'gapwatch_consumer_stranded{job="g", client_id="stuck", topic="orders", partition="0"}', values: 0 1x9}
      - {series: 'gapwatch_consumer_stranded{job="g", client_id="quick", topic="orders", partition="0"}', values: 0 0 0 1 0x6}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="GapwatchConsumerStranded", severity="warning", client_id="stuck", topic="orders"}', value: 1}

  - name: a hold pages once across replicas, in place of the warning about a stranded consumer, until it is released
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x10}
      - {series: 'gapwatch_consumer_stranded{job="g", instance="a", client_id="mirror", topic="t", partition="0"}', values: 1x5 0x4}
      - {series: 'gapwatch_guard_holds{job="g", instance="a", client_id="mirror", topic="t", partition="0"}', values: 1x5 stale}
      - {series: 'gapwatch_guard_holds{job="g", instance="b", client_id="mirror", topic="t", partition="0"}', values: 1x5 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GapwatchConsumerHeld", severity="critical", client_id="mirror", topic="t"}', value: 1}
      - {expr: ALERTS, eval_time: 6m, exp_samples: []}

  - name: low headroom warns for a stopped group, an overrun one and a slow client
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x30}
      - {series: 'gapwatch_group_lag_records{job="g", group="stopped", topic="t", partition="0"}', values: 9000+60x30}
      - {series: 'gapwatch_group_headroom_offsets{job="g", group="stopped", topic="t", partition="0"}', values: 4200-60x30}
      - {series: 'gapwatch_group_headroom_seconds{job="g", group="stopped", topic="t", partition="0"}', values: 4200-60x30}
      - {series: 'gapwatch_group_lag_records{job="g", group="overrun", topic="t", partition="0"}', values: _x11 500x19}
      - {series: 'gapwatch_group_headroom_offsets{job="g", group="overrun", topic="t", partition="0"}', values: _x11 -30x19}
      - {series: 'gapwatch_consumer_lag_records{job="g", client_id="slow", topic="t", partition="0"}', values: _x11 900x19}
      - {series: 'gapwatch_consumer_headroom_offsets{job="g", client_id="slow", topic="t", partition="0"}', values: _x11 100x19}
      - {series: 'gapwatch_consumer_headroom_seconds{job="g", client_id="slow", topic="t", partition="0"}', values: _x11 100x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="GapwatchLowHeadroom", severity="warning", group="stopped", topic="t"}', value: 1}
          - {labels: '{alertname="GapwatchLowHeadroom", severity="warning", group="overrun", topic="t"}', value: 1}
          - {labels: '{alertname="GapwatchLowHeadroom", severity="warning", client_id="slow", topic="t"}', value: 1}

  - name: low headroom warns of a consumer that fetches only now and then, and ends when it has caught up
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x20}
      - {series: 'gapwatch_consumer_lag_records{job="g", client_id="slow", topic="t"}', values: 900 stale _x3 900 stale _x3 0}
      - {series: 'gapwatch_consumer_headroom_offsets{job="g", client_id="slow", topic="t"}', values: 9 stale _x3 9 stale _x3 900}
      - {series: 'gapwatch_consumer_headroom_seconds{job="g", client_id="slow", topic="t"}', values: 60 stale _x3 60 stale _x3 60}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="GapwatchLowHeadroom", severity="warning", client_id="slow", topic="t"}', value: 1}]
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}

  - name: a group that no replica has seen for half an hour warns, and so does a witness that none hears
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x40}
      - {series: 'gapwatch_group_unseen_seconds{job="g", instance="a", group="dead", owner="o", topic="t", partition="0"}', values: 0+60x40}
      - {series: 'gapwatch_group_unseen_seconds{job="g", instance="a", group="moved", topic="t", partition="0"}', values: 0+60x40}
      - {series: 'gapwatch_group_lag_records{job="g", instance="b", group="moved", topic="t", partition="0"}', values: 0x40}
      - {series: 'gapwatch_witness_up{job="g", instance="a"}', values: 0x40}
      - {series: 'gapwatch_witness_up{job="g", instance="b"}', values: 1x20 0x20}
      - {series: 'gapwatch_witness_denied_topics{job="g", instance="b"}', values: 0x20 2x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="GapwatchGroupUnseen", severity="warning", group="dead", owner="o", topic="t"}', value: 1}
          - {labels: '{alertname="GapwatchWitnessFailing", severity="warning", reason="silent"}', value: 1}
          - {labels: '{alertname="GapwatchWitnessFailing", severity="warning", reason="denied"}', value: 1}

  - name: a witness that has not reported since a restart is silent
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x30}
      - {series: 'gapwatch_witness_up{job="g", instance="a"}', values: 1x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="GapwatchWitnessFailing", severity="warning", reason="silent"}', value: 1}]

  - name: a blocked partition warns while it lasts, and a refused write is a ticket for an hour, the first one too
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x90}
      - {series: 'gapwatch_partition_blocked_seconds{job="g", instance="a", topic="t", partition="3"}', values: 1200+60x9 stale}
      - {series: 'gapwatch_rejected_records_total{job="g", instance="a", client_id="c", topic="t", error="INVALID_RECORD"}', values: 1x79 2x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GapwatchPartitionBlocked", severity="warning", topic="t", partition="3"}', value: 1}
          - &rejected {labels: '{alertname="GapwatchWritesRejected", severity="ticket", client_id="c", topic="t", error="INVALID_RECORD"}', value: 1}
      - {expr: *firing, eval_time: 70m, exp_samples: []}
      - {expr: *firing, eval_time: 81m, exp_samples: [*rejected]}

  - name: quiet on a deleted marker, a short retention, a repartition topic and a member that has moved on
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x30}
      - {series: 'gapwatch_group_lag_records{job="g", group="idle", topic="t", partition="0"}', values: 0x30}
      - {series: 'gapwatch_group_headroom_offsets{job="g", group="idle", topic="t", partition="0"}', values: -1x30}
      - {series: 'gapwatch_group_lag_records{job="g", group="brisk", topic="t", partition="0"}', values: 20x30}
      - {series: 'gapwatch_group_headroom_offsets{job="g", group="brisk", topic="t", partition="0"}', values: 6000x30}
      - {series: 'gapwatch_group_headroom_seconds{job="g", group="brisk", topic="t", partition="0"}', values: 600x30}
      - {series: 'gapwatch_group_lag_records{job="g", group="app", topic="app-by-key-repartition", partition="0"}', values: 400x30}
      - {series: 'gapwatch_group_headroom_offsets{job="g", group="app", topic="app-by-key-repartition", partition="0"}', values: 0x30}
      - {series: 'gapwatch_group_headroom_seconds{job="g", group="app", topic="app-by-key-repartition", partition="0"}', values: 0x30}
      - {series: 'gapwatch_consumer_lag_records{job="g", group="moved", client_id="old", topic="t", partition="0"}', values: 900x30}
      - {series: 'gapwatch_consumer_headroom_offsets{job="g", group="moved", client_id="old", topic="t", partition="0"}', values: -5x30}
      - {series: 'gapwatch_consumer_lag_records{job="g", group="moved", client_id="new", topic="t", partition="0"}', values: 3x30}
      - {series: 'gapwatch_consumer_headroom_offsets{job="g", group="moved", client_id="new", topic="t", partition="0"}', values: 892x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: lasting blindness warns, a spell and a bypass are tickets, and a restart is nothing
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x40}
      - {series: 'gapwatch_ledger_up{job="g", instance="a"}', values: 0x40}
      - {series: 'gapwatch_unobserved_total{job="g", instance="a", reason="tracking_off"}', values: 0+60x40}
      - {series: 'gapwatch_unobserved_total{job="g", instance="a", reason="queue_full"}', values: 0x5 7x34}
      - {series: 'gapwatch_unobserved_total{job="g", instance="a", reason="restart"}', values: 0x30 1x9}
      - {series: 'gapwatch_unobserved_total{job="g", instance="a", reason="unknown_session"}', values: 0x30 9x9}
      - {series: 'gapwatch_unobserved_total{job="g", instance="a", reason="bypass"}', values: 0+5x40}
      - {series: 'gapwatch_group_bypassing{job="g", instance="a", group="direct", topic="t", partition="0"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 33m
        exp_samples:
          - {labels: '{alertname="GapwatchBlind", severity="warning", instance="a", reason="tracking_off"}', value: 1}
          - {labels: '{alertname="GapwatchBlind", severity="warning", instance="a", reason="ledger_stuck"}', value: 1}
          - {labels: '{alertname="GapwatchWasBlind", severity="ticket", instance="a", reason="queue_full"}', value: 1}
          - {labels: '{alertname="GapwatchBypassed", severity="ticket", group="direct"}', value: 1}

  - name: a kill makes a ticket for an hour, also when the run before began with one
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x150}
      - {series: 'gapwatch_unobserved_total{job="g", instance="a", reason="crash"}', values: 1x150}
      - {series: 'process_start_time_seconds{job="g", instance="a"}', values: 0x79 4800x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 75m, exp_samples: []}
      - expr: *firing
        eval_time: 85m
        exp_samples: [{labels: '{alertname="GapwatchWasBlind", severity="ticket", instance="a", reason="crash"}', value: 1}]
      - {expr: *firing, eval_time: 145m, exp_samples: []}

  - name: one dead replica warns, and the last one pages although another cluster's is alive
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x4 stale}
      - {series: 'gapwatch_build_info{job="g", instance="b"}', values: 1x19 stale}
      - {series: 'gapwatch_build_info{job="other", instance="c"}', values: 1x30}
      - {series: 'up{job="g", instance="a"}', values: 1x4 0x25}
      - {series: 'up{job="g", instance="b"}', values: 1x19 0x10}
      - {series: 'up{job="node", instance="unrelated"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="GapwatchReplicaDown", severity="warning", instance="a"}', value: 1}]
      - {expr: *firing, eval_time: 21m, exp_samples: []}
      - expr: *firing
        eval_time: 22m
        exp_samples: [{labels: '{alertname="GapwatchDown", severity="critical"}', value: 1}]

  - name: a pod that crash-loops under one new address after another warns, and a restart does not
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x30}
      - {series: 'up{job="g", instance="a"}', values: 1x30}
      - {series: 'up{job="g", instance="b"}', values: 1x9 0x1 1x7 stale}
      - {series: 'up{job="g", instance="c"}', values: _x20 0x2 stale}
      - {series: 'up{job="g", instance="d"}', values: _x23 0x3 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[20m])', eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 26m
        exp_samples: [{labels: '{alertname="GapwatchReplicaDown", severity="warning", instance="d"}', value: 1}]

  - name: a limit that closes connections warns, but not one stray frame, and not a limit that only slows
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x60}
      - {series: 'gapwatch_limit_reached_total{job="g", instance="a", limit="file_descriptors"}', values: 0x19 1x40}
      - {series: 'gapwatch_limit_reached_total{job="g", instance="a", limit="handshake_time"}', values: 0x19 1+1x40}
      - {series: 'gapwatch_limit_reached_total{job="g", instance="a", limit="frame_size"}', values: 0x19 1x40}
      - {series: 'gapwatch_limit_reached_total{job="g", instance="a", limit="backlog"}', values: 0+1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="GapwatchClosingConnections", severity="warning", instance="a", limit="file_descriptors"}', value: 1}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="GapwatchClosingConnections", severity="warning", instance="a", limit="handshake_time"}', value: 1}

  - name: a gapwatch that was never scraped pages
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{labels: '{alertname="GapwatchDown", severity="critical"}', value: 1}]

  - name: faults of the store, a webhook, the routes, the certificates and a reload
    interval: 1m
    input_series:
      - {series: 'gapwatch_build_info{job="g", instance="a"}', values: 1x40}
      - {series: 'gapwatch_store_writable{job="g", instance="a"}', values: 1x19 0x20}
      - {series: 'gapwatch_shared_store_up{job="g", instance="a"}', values: 1x19 0x20}
      - {series: 'gapwatch_webhook_oldest_waiting_seconds{job="g", instance="a", webhook="1"}', values: 0x19 0+60x20}
      - {series: 'gapwatch_routes_displaced{job="g", instance="a"}', values: 0x19 1x20}
      - {series: 'gapwatch_certificate_expiry_timestamp_seconds{job="g", instance="a", role="server"}', values: 605970x40}
      - {series: 'gapwatch_config_reload_failed{job="g", instance="a"}', values: 0x40}
      - {series: 'gapwatch_certificate_reload_failed{job="g", instance="a", role="server"}', values: 0x19 1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 19m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="GapwatchStoreFailing", severity="warning", instance="a", store="disk"}', value: 1}
          - {labels: '{alertname="GapwatchStoreFailing", severity="warning", instance="a", store="postgres"}', value: 1}
          - {labels: '{alertname="GapwatchWebhookStuck", severity="warning", webhook="1"}', value: 1}
          - {labels: '{alertname="GapwatchBrokerDisplaced", severity="warning", instance="a"}', value: 1}
          - {labels: '{alertname="GapwatchCertificateExpiring", severity="warning", instance="a", role="server"}', value: 1}
          - {labels: '{alertname="GapwatchReloadFailed", severity="ticket", instance="a"}', value: 1}
