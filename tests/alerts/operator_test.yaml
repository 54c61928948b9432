# A check with no exp_alerts expects that the alert is not firing.
rule_files: [../../charts/kms-operator/files/rules.yaml]
evaluation_interval: 10s
tests:
  - name: a failover between two replicas fires nothing, though an eviction is on record
    interval: 1m
    input_series:
      - {series: 'up{job="kms-operator", namespace="ops", pod="a"}', values: 1x9 0x10}
      - {series: 'up{job="kms-operator", namespace="ops", pod="b"}', values: 1x20}
      - {series: 'kms_operator_leader{namespace="ops", pod="a"}', values: 1x9 stale}
      - {series: 'kms_operator_leader{namespace="ops", pod="b"}', values: 0x10 1x9}
      - {series: 'kms_cluster_restarts{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 1x9 stale}
      - {series: 'kms_cluster_restarts{namespace="hdfs", kms_cluster="prod", pod="b"}', values: _x11 1x9}
      - {series: 'kms_operator_watch_errors_total{pod="a", scope="*", resource="pods"}', values: 0x7 3 6 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 20m, exp_samples: []}

  - name: two standbys fire, whatever another installation does
    interval: 1m
    input_series:
      - {series: 'kms_operator_leader{namespace="ops", pod="a"}', values: 1x2 0x5}
      - {series: 'kms_operator_leader{namespace="ops", pod="b"}', values: 0x8}
      - {series: 'kms_operator_leader{namespace="other", pod="c"}', values: 1x8}
    alert_rule_test:
      - {alertname: KmsOperatorNoLeader, eval_time: 4m}
      - alertname: KmsOperatorNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: No KMS operator leads.
              description: The operator's pods run but none holds the Lease, so restarts and several KMS alerts have stopped.

  - name: a watch that keeps failing fires, and one that failed once does not
    interval: 30s
    input_series:
      - {series: 'kms_operator_watch_errors_total{pod="a", scope="hdfs", resource="kmsclusters"}', values: 0+2x30}
      - {series: 'kms_operator_watch_errors_total{pod="a", scope="kms", resource="pods"}', values: 0 1x29}
    alert_rule_test:
      - {alertname: KmsOperatorWatchFailing, eval_time: 9m}
      - alertname: KmsOperatorWatchFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, scope: hdfs, resource: kmsclusters}
            exp_annotations:
              summary: The KMS operator cannot watch what it manages.
              description: For 10 minutes the operator has failed to watch kmsclusters in namespace hdfs.
