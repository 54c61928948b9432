# A check with no exp_alerts expects that the alert is not firing.
rule_files: [../../charts/kms-operator/files/rules.yaml]
evaluation_interval: 10s
tests:
  - name: a fresh install with no cluster fires nothing
    interval: 1m
    input_series:
      - {series: 'up{job="kms-operator"}', values: _ 1x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m, exp_samples: []}

  - name: a new cluster and then a rollout fire nothing
    interval: 1m
    input_series:
      - {series: 'up{job="kms-operator"}', values: 1x30}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="wanted"}', values: 1x30}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="ready"}', values: 0x3 1x16 2 1x9}
      - {series: 'kms_cluster_restarts{namespace="hdfs", kms_cluster="prod"}', values: 0x30}
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="Ready", status="False", reason="RollingOut"}', values: 1x3 stale _x13 1x3 stale}
      - {series: 'up{namespace="hdfs", kms_cluster="prod", pod="a", job="kms", container="kms-sidecar"}', values: 0 1x20 stale}
      - {series: 'up{namespace="hdfs", kms_cluster="prod", pod="a", job="kms", container="kms-token-manager"}', values: 0 1x20 stale}
      - {series: 'up{namespace="hdfs", kms_cluster="prod", pod="b", job="kms", container="kms-sidecar"}', values: _x18 0 1x11}
      - {series: 'up{namespace="hdfs", kms_cluster="prod", pod="b", job="kms", container="kms-token-manager"}', values: _x18 0 1x11}
      - {series: 'kms_jvm_attach_up{namespace="hdfs", kms_cluster="prod", pod="b"}', values: _x18 0x2 1x9}
      - {series: 'kms_keys_stale_seconds{namespace="hdfs", kms_cluster="prod", pod="b"}', values: _x18 0+60x2 0x9}
      - {series: 'kms_keys_guarded{namespace="hdfs", kms_cluster="prod", pod="b"}', values: _x18 0 1x11}
      - {series: 'kms_keys_latest_set_aside_id{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 7x21 stale}
      - {series: 'kms_keys_latest_set_aside_id{namespace="hdfs", kms_cluster="prod", pod="b"}', values: _x18 0 7x11}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m, exp_samples: []}

  - name: each lock is judged by its own pod's SLO
    interval: 10s
    input_series:
      - {series: 'kms_lock_oldest_hold_seconds{namespace="hdfs", kms_cluster="prod", pod="a", lock="key_store"}', values: 0 5 15 25 0x9}
      - {series: 'kms_lock_hold_slo_seconds{namespace="hdfs", kms_cluster="prod", pod="a", lock="key_store"}', values: 10x15}
      - {series: 'kms_lock_oldest_hold_seconds{namespace="hdfs", kms_cluster="prod", pod="a", lock="token"}', values: 0 5 15 25 0x9}
      - {series: 'kms_lock_hold_slo_seconds{namespace="hdfs", kms_cluster="prod", pod="a", lock="token"}', values: 60x15}
      - {series: 'kms_lock_oldest_hold_seconds{namespace="hdfs", kms_cluster="lax", pod="b", lock="key_store"}', values: 0 5 15 25 0x9}
      - {series: 'kms_lock_hold_slo_seconds{namespace="hdfs", kms_cluster="lax", pod="b", lock="key_store"}', values: 60x15}
    alert_rule_test:
      - {alertname: KmsLockHeldTooLong, eval_time: 10s}
      - alertname: KmsLockHeldTooLong
        eval_time: 20s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod, pod: a, lock: key_store}
            exp_annotations:
              summary: A KMS lock is held past its SLO.
              description: Pod a of hdfs/prod has held the key_store lock for 15 s.
      - {alertname: KmsLockHeldTooLong, eval_time: 70s}

  - name: a breach that no scrape of the pod saw comes from the operator
    interval: 10s
    input_series:
      - {series: 'kms_cluster_new_breach_seconds{namespace="hdfs", kms_cluster="prod", pod="a", lock="key_write"}', values: 11x5 0x3}
    alert_rule_test:
      - alertname: KmsLockHeldTooLong
        eval_time: 50s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod, pod: a, lock: key_write}
            exp_annotations:
              summary: A KMS lock is held past its SLO.
              description: Pod a of hdfs/prod has held the key_write lock for 11 s.
      - {alertname: KmsLockHeldTooLong, eval_time: 60s}

  - name: a breach seen by one scrape outlives its evicted pod
    interval: 10s
    input_series:
      - {series: 'kms_lock_oldest_hold_seconds{namespace="hdfs", kms_cluster="prod", pod="a", lock="key_store"}', values: 0 1 11 stale}
      - {series: 'kms_lock_hold_slo_seconds{namespace="hdfs", kms_cluster="prod", pod="a", lock="key_store"}', values: 10 10 10 stale}
    alert_rule_test:
      - alertname: KmsLockHeldTooLong
        eval_time: 40s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod, pod: a, lock: key_store}
            exp_annotations:
              summary: A KMS lock is held past its SLO.
              description: Pod a of hdfs/prod has held the key_store lock for 11 s.
      - {alertname: KmsLockHeldTooLong, eval_time: 1m}

  - name: a dropped flow fires and a closed one does not
    interval: 1m
    input_series:
      - {series: 'kms_relay_sessions_ended_total{namespace="hdfs", kms_cluster="prod", pod="a", cause="dropped", protocol="postgres", peer="db:5432"}', values: 0 0 1x10}
      - {series: 'kms_relay_sessions_ended_total{namespace="hdfs", kms_cluster="prod", pod="a", cause="closed", protocol="postgres", peer="db:5432"}', values: 0+5x12}
    alert_rule_test:
      - {alertname: KmsFlowDropped, eval_time: 1m}
      - alertname: KmsFlowDropped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod, pod: a, protocol: postgres, peer: "db:5432"}
            exp_annotations:
              summary: The network dropped a KMS connection.
              description: Pod a of hdfs/prod reset a dead postgres flow to db:5432.
      - {alertname: KmsFlowDropped, eval_time: 8m}

  - name: PostgreSQL is named after more than a blip
    interval: 10s
    input_series:
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="DependenciesReachable", status="False", reason="PostgreSQL"}', values: 1 stale _ 1x3 stale}
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="other", type="DependenciesReachable", status="False", reason="ZooKeeper"}', values: 1x9}
    alert_rule_test:
      - {alertname: KmsPostgresUnavailable, eval_time: 10s}
      - alertname: KmsPostgresUnavailable
        eval_time: 40s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS cannot reach PostgreSQL.
              description: PostgreSQL does not answer at least one pod of hdfs/prod.
      - {alertname: KmsPostgresUnavailable, eval_time: 80s}

  - name: PostgreSQL is named without the operator
    interval: 10s
    input_series:
      - {series: 'kms_keys_database_up{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 1 1 0x3}
    alert_rule_test:
      - {alertname: KmsPostgresUnavailable, eval_time: 10s}
      - alertname: KmsPostgresUnavailable
        eval_time: 30s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS cannot reach PostgreSQL.
              description: PostgreSQL does not answer at least one pod of hdfs/prod.

  - name: ZooKeeper is named by the condition
    interval: 10s
    input_series:
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="DependenciesReachable", status="False", reason="ZooKeeper"}', values: _ 1x3 stale}
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="other", type="DependenciesReachable", status="False", reason="PostgreSQL"}', values: 1x9}
    alert_rule_test:
      - {alertname: KmsZooKeeperUnavailable, eval_time: 10s}
      - alertname: KmsZooKeeperUnavailable
        eval_time: 20s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS cannot reach ZooKeeper.
              description: At least one pod of hdfs/prod has no working ZooKeeper server.
      - {alertname: KmsZooKeeperUnavailable, eval_time: 1m}

  - name: one dead ZooKeeper server is no outage, but all are
    interval: 10s
    input_series:
      - {series: 'kms_relay_peer_reachable{namespace="hdfs", kms_cluster="prod", pod="a", protocol="zookeeper", peer="zk-0:2181"}', values: 0x12}
      - {series: 'kms_relay_peer_reachable{namespace="hdfs", kms_cluster="prod", pod="a", protocol="zookeeper", peer="zk-1:2181"}', values: 1x6 0x5}
    alert_rule_test:
      - {alertname: KmsZooKeeperUnavailable, eval_time: 1m}
      - alertname: KmsZooKeeperUnavailable
        eval_time: 80s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS cannot reach ZooKeeper.
              description: At least one pod of hdfs/prod has no working ZooKeeper server.

  - name: an eviction fires, and its leaving the window does not
    interval: 1m
    input_series:
      - {series: 'kms_cluster_restarts{namespace="hdfs", kms_cluster="prod"}', values: 1 1 2x15 1x9}
    alert_rule_test:
      - {alertname: KmsPodRestarted, eval_time: 1m}
      - alertname: KmsPodRestarted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: The operator evicted a KMS pod.
              description: A pod of hdfs/prod was evicted for holding a lock past the SLO.
      - {alertname: KmsPodRestarted, eval_time: 13m}
      - {alertname: KmsPodRestarted, eval_time: 20m}

  - name: a new operator pod does not repeat old evictions
    interval: 1m
    input_series:
      - {series: 'kms_cluster_restarts{namespace="hdfs", kms_cluster="prod", pod="old"}', values: 2 2 stale}
      - {series: 'kms_cluster_restarts{namespace="hdfs", kms_cluster="prod", pod="new"}', values: _ _ 2x5}
    alert_rule_test:
      - {alertname: KmsPodRestarted, eval_time: 3m}

  - name: a refused eviction is not a restart
    interval: 1m
    input_series:
      - {series: 'kms_cluster_restarts{namespace="hdfs", kms_cluster="prod"}', values: 0 1x5}
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="RestartHeldBack", status="True", reason="EvictionRefused"}', values: _ 1x5}
    alert_rule_test:
      - {alertname: KmsPodRestarted, eval_time: 3m}

  - name: only a spent budget counts as exhausted
    interval: 10s
    input_series:
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="RestartHeldBack", status="True", reason="AlertOnly"}', values: 1 1 stale}
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="RestartHeldBack", status="True", reason="BudgetExhausted"}', values: _ _ 1 stale}
    alert_rule_test:
      - {alertname: KmsRestartBudgetExhausted, eval_time: 10s}
      - alertname: KmsRestartBudgetExhausted
        eval_time: 20s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: Restarts have not cured a KMS, and have stopped.
              description: A pod of hdfs/prod is past the SLO and the restart budget is spent.
      - {alertname: KmsRestartBudgetExhausted, eval_time: 30s}

  - name: only a refused eviction counts as blocked
    interval: 10s
    input_series:
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="RestartHeldBack", status="True", reason="Paused"}', values: 1 1 stale}
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="RestartHeldBack", status="True", reason="EvictionRefused"}', values: _ _ 1 1 stale}
    alert_rule_test:
      - {alertname: KmsRestartBlocked, eval_time: 10s}
      - alertname: KmsRestartBlocked
        eval_time: 30s
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A wedged KMS pod cannot be evicted.
              description: Kubernetes refuses to evict a pod of hdfs/prod that is past the SLO.
      - {alertname: KmsRestartBlocked, eval_time: 40s}

  - name: one pod on the wrong database is enough
    interval: 1m
    input_series:
      - {series: 'kms_keys_wrong_database{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 0 0 1 1}
      - {series: 'kms_keys_wrong_database{namespace="hdfs", kms_cluster="prod", pod="b"}', values: 0x3}
    alert_rule_test:
      - {alertname: KmsWrongDatabase, eval_time: 1m}
      - alertname: KmsWrongDatabase
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS is connected to a database that is not its own.
              description: The database of hdfs/prod lacks its tables or its master key.

  - name: damage fires once for the cluster
    interval: 1m
    input_series:
      - {series: 'kms_keys_damaged{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 0 0 2 2}
      - {series: 'kms_keys_damaged{namespace="hdfs", kms_cluster="prod", pod="b"}', values: 0 0 2 2}
    alert_rule_test:
      - {alertname: KmsKeysDamaged, eval_time: 1m}
      - alertname: KmsKeysDamaged
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: Stored keys are damaged.
              description: The database of hdfs/prod has keys with duplicated or half-written rows.

  - name: a write in doubt fires and a refused one does not
    interval: 1m
    input_series:
      - {series: 'kms_key_writes_total{namespace="hdfs", kms_cluster="prod", pod="a", operation="roll", outcome="in_doubt"}', values: 0 0 1x20}
      - {series: 'kms_key_writes_total{namespace="hdfs", kms_cluster="prod", pod="a", operation="roll", outcome="refused"}', values: 0+1x22}
    alert_rule_test:
      - {alertname: KmsKeyWriteInDoubt, eval_time: 1m}
      - alertname: KmsKeyWriteInDoubt
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod, pod: a, operation: roll}
            exp_annotations:
              summary: A key write could not be verified.
              description: Pod a of hdfs/prod could not verify a key roll.
      - {alertname: KmsKeyWriteInDoubt, eval_time: 18m}

  - name: the first row set aside fires in a young cluster
    interval: 1m
    input_series:
      - {series: 'kms_keys_latest_set_aside_id{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 0 0 1x20}
    alert_rule_test:
      - {alertname: KmsKeyRowSetAside, eval_time: 1m}
      - alertname: KmsKeyRowSetAside
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A key's row was set aside.
              description: The guard or a repair set row 1 aside in the database of hdfs/prod.
      - {alertname: KmsKeyRowSetAside, eval_time: 18m}

  - name: a later row fires, and deleting it does not
    interval: 1m
    input_series:
      - {series: 'kms_keys_latest_set_aside_id{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 7x19 8 8 7x5}
    alert_rule_test:
      - {alertname: KmsKeyRowSetAside, eval_time: 19m}
      - alertname: KmsKeyRowSetAside
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A key's row was set aside.
              description: The guard or a repair set row 8 aside in the database of hdfs/prod.
      - {alertname: KmsKeyRowSetAside, eval_time: 23m}

  - name: staleness fires unless the database explains it
    interval: 1m
    input_series:
      - {series: 'kms_keys_stale_seconds{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 0+60x9}
      - {series: 'kms_keys_stale_seconds{namespace="hdfs", kms_cluster="prod", pod="b"}', values: 0+60x9}
      - {series: 'kms_keys_stale_seconds{namespace="hdfs", kms_cluster="prod", pod="c"}', values: 0+60x9}
      - {series: 'kms_keys_database_up{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 1x9}
      - {series: 'kms_keys_database_up{namespace="hdfs", kms_cluster="prod", pod="b"}', values: 0x9}
      - {series: 'kms_keys_wrong_database{namespace="hdfs", kms_cluster="prod", pod="c"}', values: 1x9}
    alert_rule_test:
      - {alertname: KmsReplicaStale, eval_time: 5m}
      - alertname: KmsReplicaStale
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod, pod: a}
            exp_annotations:
              summary: A KMS replica is not following its database.
              description: Pod a of hdfs/prod has been out of step with the database for over 5 minutes.

  - name: a JVM restart fires only when overdue
    interval: 1m
    input_series:
      - {series: 'kms_keys_restart_needed{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 1x12}
      - {series: 'kms_keys_restart_needed{namespace="hdfs", kms_cluster="prod", pod="b"}', values: 1 1 0x10}
    alert_rule_test:
      - {alertname: KmsJvmRestartStuck, eval_time: 9m}
      - alertname: KmsJvmRestartStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod, pod: a}
            exp_annotations:
              summary: A KMS that must restart to keep keys safe has not.
              description: The JVM in pod a of hdfs/prod has waited 10 minutes for its restart.

  - name: a missing guard fires and an unknown one does not
    interval: 1m
    input_series:
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="DatabaseGuarded", status="False", reason="GuardMissing"}', values: 1x16}
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="other", type="DatabaseGuarded", status="Unknown", reason="NoReports"}', values: 1x16}
    alert_rule_test:
      - {alertname: KmsGuardMissing, eval_time: 14m}
      - alertname: KmsGuardMissing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS database has no guard.
              description: Another writer could overwrite a key in the database of hdfs/prod.

  - name: losing every replica fires, unlike starting or scaling to zero
    interval: 1m
    input_series:
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="wanted"}', values: 2x6}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="ready"}', values: 2 1 0x4}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="new", state="wanted"}', values: 2x6}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="new", state="ready"}', values: 0x6}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="parked", state="wanted"}', values: 2 0x5}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="parked", state="ready"}', values: 2 0x5}
    alert_rule_test:
      - {alertname: KmsNoReadyReplicas, eval_time: 3m}
      - alertname: KmsNoReadyReplicas
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS is down.
              description: No pod of hdfs/prod is ready.

  - name: a lasting shortfall of replicas fires
    interval: 1m
    input_series:
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="wanted"}', values: 3x17}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="ready"}', values: 2x15 3 3}
    alert_rule_test:
      - {alertname: KmsTooFewReplicas, eval_time: 14m}
      - alertname: KmsTooFewReplicas
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: A KMS has fewer ready replicas than it should.
              description: Some pods of hdfs/prod have not been ready for 15 minutes.
      - {alertname: KmsTooFewReplicas, eval_time: 16m}

  - name: a lasting stall fires with its reason
    interval: 1m
    input_series:
      - {series: 'kms_cluster_condition{namespace="hdfs", kms_cluster="prod", type="Stalled", status="True", reason="ImageUnavailable"}', values: 1x6}
    alert_rule_test:
      - {alertname: KmsClusterStalled, eval_time: 4m}
      - alertname: KmsClusterStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod, reason: ImageUnavailable}
            exp_annotations:
              summary: The operator cannot bring a KMS to its spec.
              description: KmsCluster hdfs/prod is stalled with reason ImageUnavailable.

  - name: attach fires unless the JVM was only starting
    interval: 1m
    input_series:
      - {series: 'kms_jvm_attach_up{namespace="hdfs", kms_cluster="prod", pod="a"}', values: 0x11}
      - {series: 'kms_jvm_attach_up{namespace="hdfs", kms_cluster="prod", pod="b"}', values: 0 0 1x9}
    alert_rule_test:
      - {alertname: KmsAttachUnavailable, eval_time: 9m}
      - alertname: KmsAttachUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod, pod: a}
            exp_annotations:
              summary: A KMS's locks are not being watched.
              description: The sidecar in pod a of hdfs/prod gets no thread dumps.

  - name: a cluster with no targets fires
    interval: 1m
    input_series:
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="ready"}', values: 1x6}
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="parked", state="ready"}', values: 0x6}
    alert_rule_test:
      - {alertname: KmsPodsNotScraped, eval_time: 4m}
      - alertname: KmsPodsNotScraped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: KMS pods are not being monitored.
              description: Prometheus does not scrape both admin ports of every ready pod of hdfs/prod.

  - name: one failing target of two fires
    interval: 1m
    input_series:
      - {series: 'kms_cluster_replicas{namespace="hdfs", kms_cluster="prod", state="ready"}', values: 1x15}
      - {series: 'up{namespace="hdfs", kms_cluster="prod", pod="a", job="kms", container="kms-token-manager"}', values: 1x15}
      - {series: 'up{namespace="hdfs", kms_cluster="prod", pod="a", job="kms", container="kms-sidecar"}', values: 1x6 0x8}
    alert_rule_test:
      - {alertname: KmsPodsNotScraped, eval_time: 6m}
      - alertname: KmsPodsNotScraped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hdfs, kms_cluster: prod}
            exp_annotations:
              summary: KMS pods are not being monitored.
              description: Prometheus does not scrape both admin ports of every ready pod of hdfs/prod.

  - name: an operator that fails and then vanishes fires
    interval: 1m
    input_series:
      - {series: 'up{job="kms-operator"}', values: 1x6 0 0 stale}
    alert_rule_test:
      - {alertname: KmsOperatorAbsent, eval_time: 6m}
      - {alertname: KmsOperatorAbsent, eval_time: 11m}
      - alertname: KmsOperatorAbsent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The KMS operator is gone from Prometheus.
              description: No target of job kms-operator is up, so restarts and several KMS alerts may have stopped.
