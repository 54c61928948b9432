rule_files: [../../charts/kms-operator/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: lost audit lines fire for ten minutes
    interval: 1m
    input_series:
      - {series: 'kms_front_audit_lost_total{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 0x10 4x20}
    alert_rule_test:
      - {alertname: KmsAuditLinesLost, eval_time: 10m}
      - alertname: KmsAuditLinesLost
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: Audit lines are missing from the audit files.
              description: The audit volume of hdfs/prod is full, failing or slow.
      - {alertname: KmsAuditLinesLost, eval_time: 25m}
