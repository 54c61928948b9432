rule_files: [../../charts/kms-operator/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a growing token store fires before it reaches the listing limit
    interval: 1m
    input_series:
      - {series: 'kms_tokens_headroom{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 20000-100x200}
      - {series: 'kms_tokens_headroom{namespace="hdfs", kms_cluster="prod", pod="loading"}', values: 69905x200}
    alert_rule_test:
      - {alertname: KmsTokenStoreLarge, eval_time: 60m}
      - alertname: KmsTokenStoreLarge
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A token store is near or past what a stock KMS can list.
              description: A stock KMS that shares the tokens of hdfs/prod may soon fail to load them.
