//! A lock is held past the SLO: the cause is named, and the pod is restarted only if that can help.

use std::{collections::BTreeSet, fs, time::Duration};

use kms_common::report::SamplerState;
use kms_lab::{
    Lab,
    clients::{hadoop::Hadoop, http::http_get},
    faults::tripwire,
    host::shell::{Run as _, repository},
    json::{text, yaml},
    kubernetes::{
        OPERATOR_NAMESPACE,
        kubectl::{self, kubectl},
        pod::JVM,
    },
    lab::cluster::{Cluster, LATER_RANGER, THROUGH_TRIPWIRE},
    wait::{self, timed},
};
use serde_json::Value;

crate::scenarios![
    a_jvm_frozen_in_mid_write_fires_the_alert_and_alone_is_replaced,
    a_stuck_holder_is_named_and_with_action_alert_left_to_recover,
    a_dependency_that_is_down_or_slow_for_all_restarts_nothing,
    restarts_hold_back_with_a_reason_and_keep_to_their_budget,
];

fn plugin(arguments: &[&str]) -> String {
    kubectl(&[&["kms"], arguments].concat()).output_text()
}

fn a_jvm_frozen_in_mid_write_fires_the_alert_and_alone_is_replaced(lab: &Lab) {
    // On a busy machine the freeze comes late in the hold, and the sidecar needs up to 4 s to notice it.
    // The pause keeps the eviction from ending the incident before that.
    let changes = [THROUGH_TRIPWIRE, "slo: {lockHold: 8s, pausedBy: the test}"];
    let (cluster, prometheus) = (lab.cluster("frozen", &changes), lab.prometheus());
    let (kms, [faulty, healthy]) = (cluster.kms(), cluster.replicas());
    let data_key = kms.seed("zone");
    let mut hadoop = Hadoop::new(&kms);
    hadoop.start_decrypting(&data_key);
    prometheus.wait_scraping("frozen", 2);

    lab.wedge(&faulty);
    faulty.freeze(JVM);
    wait::until("the pod leaves the Service", || faulty.front().not_ready.is_some());
    faulty.through_peer(|kms| kms.assert_decrypts(&data_key));
    wait::until("the hold passes the SLO", || {
        faulty.front().locks.iter().any(|lock| lock.oldest_hold_seconds > 8.0)
    });
    wait::until("the sidecar notices the freeze", || {
        faulty.sidecar().jvm.is_some_and(|jvm| matches!(jvm.sampler, SamplerState::Frozen { .. }))
    });
    cluster.edit("slo: {pausedBy: null}");
    let ((), took) = timed(|| wait::until("the pod is evicted", || cluster.evictions() == 1));
    eprintln!("evicted {took:.1?} after the pause ended");

    assert_eq!(prometheus.wait_alert("KmsLockHeldTooLong", "frozen")["labels"]["pod"], faulty.name);
    wait::until("it is gone", || !faulty.exists());
    cluster.wait_ready();
    let figures = hadoop.after_decrypts(100);
    drop(hadoop);
    eprintln!("{figures:?}");
    figures.assert_none_failed();
    assert!(
        cluster.pod_names().contains(&healthy.name) && healthy.restarts(JVM) == 0 && cluster.evictions() == 1
    );

    let incidents: Value = serde_json::from_str(&plugin(&["incidents", "frozen", "-o", "json"])).unwrap();
    assert!(text(&incidents[0]["explanation"]).contains("frozen"), "{incidents}");
    assert!(
        kubectl::get(&["configmap", &text(&incidents[0]["evidence"])])["binaryData"]["reports.json.gz"]
            .is_string()
    );
    prometheus.wait_alert("KmsPodRestarted", "frozen");
    cluster.audit();
}

fn a_stuck_holder_is_named_and_with_action_alert_left_to_recover(lab: &Lab) {
    let changes = [
        THROUGH_TRIPWIRE,
        "slo: {action: Alert, lockHold: 1m, locks: {key_authorization: 3s}}",
        "postgres: {writeTimeout: 2m}",
    ];
    let (cluster, prometheus) = (lab.cluster("stuck", &changes), lab.prometheus());
    let (kms, [faulty, _]) = (cluster.kms(), cluster.replicas());
    let data_key = faulty.kms.seed("zone");
    prometheus.wait_scraping("stuck", 2);

    lab.wedge(&faulty);
    // A request that has reached the JVM goes on waiting there, though a peer answers its client.
    kms_lab::clients::concurrent::at_once(&[(); 20], |()| faulty.kms.assert_decrypts(&data_key));
    let explanation = cluster.wait_condition("SloBreached", "LockHeld");
    eprintln!("{explanation}");
    for part in [
        "createKey has held the key authorization write lock for",
        "PostgreSQL at db.example.com:6543",
        "has not replied",
        "requests wait",
    ] {
        assert!(explanation.contains(part), "{explanation}");
    }
    cluster.wait_condition("RestartHeldBack", "AlertOnly");
    wait::until("an Event says the same", || cluster.events("LockHeld") == [explanation.as_str()]);
    assert_eq!(prometheus.wait_alert("KmsLockHeldTooLong", "stuck")["labels"]["lock"], "key_authorization");
    let status = plugin(&["status", "stuck"]);
    eprintln!("{status}");
    assert!(status.lines().any(|line| line.contains(&faulty.name)
        && line.contains("key_authorization")
        && line.contains("createKey")));
    let dumps = plugin(&["incidents", "stuck", "--dumps", "1"]);
    assert!(kubectl(&["kms", "explain", "-"]).attempt(&dumps).unwrap().contains("createKey"));

    lab.tripwire.disarm();
    cluster.wait_condition("SloBreached", "WithinSlo");
    cluster.wait_ready();
    assert!(plugin(&["incidents", "stuck"]).contains("ended after"));
    assert!(cluster.evictions() == 0 && faulty.restarts(JVM) == 0);
    kms.assert_decrypts(&data_key);
    every_metric_that_we_name_exists(&cluster);
    cluster.audit();
    wait::until("the alert clears", || !prometheus.is_firing("KmsLockHeldTooLong", "stuck"));
}

fn every_metric_that_we_name_exists(cluster: &Cluster) {
    let operator = &kubectl::list(&["pods", "-n", OPERATOR_NAMESPACE])[0]["status"]["podIP"];
    let output =
        cluster.pods()[0].metrics() + &http_get(&format!("http://{}:9610/metrics", text(operator))).unwrap();
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("kms_")).map(str::to_owned).collect()
    };
    // Tables, indexes, columns and functions begin as metrics do.
    let schema = cluster.sql("SELECT relname::text FROM pg_class UNION SELECT attname::text FROM pg_attribute UNION SELECT proname::text FROM pg_proc");
    // That one has a series only while a pod is stuck, and the scenario of a lost node checks it.
    let known = names(&(schema.join(" ") + " kms_cluster_stuck_pod " + &output));
    for directory in ["docs", "charts/kms-operator/files"] {
        for file in fs::read_dir(repository().join(directory)).unwrap().map(|entry| entry.unwrap().path()) {
            let mentioned = names(&fs::read_to_string(&file).unwrap());
            let unknown: Vec<_> = mentioned.difference(&known).filter(|name| !name.ends_with('_')).collect();
            assert!(unknown.is_empty(), "{} names {unknown:?}", file.display());
        }
    }
    let documented = fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    // As whole words, since one metric's name may be the start of another's.
    let documented: BTreeSet<_> =
        documented.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    for name in output.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(documented.contains(name), "docs/metrics.md lacks {name}");
    }
}

fn a_dependency_that_is_down_or_slow_for_all_restarts_nothing(lab: &Lab) {
    let (cluster, prometheus) =
        (lab.cluster("shared", &[THROUGH_TRIPWIRE, "slo: {lockHold: 6s}"]), lab.prometheus());
    let (kms, pods) = (cluster.kms(), cluster.replicas::<2>());
    let mut hadoop = Hadoop::new(&kms);
    hadoop.start_decrypting(&kms.seed("zone"));
    prometheus.wait_scraping("shared", 2);

    lab.zookeeper.freeze();
    for pod in &pods {
        pod.kms
            .with_timeout(Duration::from_secs(1))
            .call("alice", "GET", "?op=GETDELEGATIONTOKEN", &Value::Null)
            .unwrap_err();
    }
    assert!(cluster.wait_condition("DependenciesReachable", "ZooKeeper").contains("zk-0.example.com"));
    lab.tripwire.slow_down(Duration::from_millis(1200));
    cluster.wait_condition("DependenciesReachable", "PostgreSQL");
    wait::until("both pods have noticed", || {
        pods.iter().all(|pod| pod.front().keys.unwrap().unreachable.is_some())
    });
    assert!(kms.create("shed").unwrap_err().body.contains("PostgreSQL"));
    prometheus.wait_alert("KmsZooKeeperUnavailable", "shared");
    prometheus.wait_alert("KmsPostgresUnavailable", "shared");
    hadoop.after_decrypts(100).assert_none_failed();
    drop(hadoop);

    // A pod that is wedged as well could not start again.
    lab.firewall.close_port(tripwire::PORT);
    pods[0].freeze(JVM);
    assert!(cluster.wait_condition("RestartHeldBack", "SharedCause").contains("PostgreSQL"));
    pods[0].thaw(JVM);
    cluster.wait_condition("SloBreached", "WithinSlo");

    lab.heal();
    cluster.wait_condition("DependenciesReachable", "Reachable");
    assert!(cluster.evictions() == 0 && pods.iter().all(|pod| pod.restarts(JVM) == 0));
    cluster.audit();
}

fn restarts_hold_back_with_a_reason_and_keep_to_their_budget(lab: &Lab) {
    let scale_operator = |replicas: u8| {
        kubectl(&[
            "-n",
            OPERATOR_NAMESPACE,
            "scale",
            "deployment/kms-operator",
            &format!("--replicas={replicas}"),
        ])
        .output_text();
        kubectl(&["-n", OPERATOR_NAMESPACE, "rollout", "status", "deployment/kms-operator"]).output_text();
    };
    let changes = [
        THROUGH_TRIPWIRE,
        LATER_RANGER,
        "replicas: 1",
        "slo: {lockHold: 2s, budget: {restarts: 1}, pausedBy: the DBA}",
    ];
    let (cluster, prometheus) = (lab.cluster("budget", &changes), lab.prometheus());
    cluster.kms().seed("zone");
    kubectl::apply(&yaml(
        "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: never},
          spec: {minAvailable: 1, selector: {matchLabels: {app.kubernetes.io/instance: budget}}}}",
    ));
    let [first] = cluster.replicas();
    lab.wedge(&first);
    assert!(cluster.wait_condition("RestartHeldBack", "Paused").contains("the DBA"));

    scale_operator(2);
    cluster.edit("slo: {pausedBy: null}");
    assert!(cluster.wait_condition("RestartHeldBack", "EvictionRefused").contains("disruption budget"));

    // Killed between recording the eviction and carrying it out.
    kubectl(&["-n", OPERATOR_NAMESPACE, "delete", "pods", "--all", "--force"]).output_text();
    kubectl(&["delete", "pdb", "never"]).output_text();
    wait::until("the only replica is evicted", || !first.exists());
    lab.tripwire.disarm();
    cluster.wait_ready();
    scale_operator(1);

    let [second] = cluster.replicas();
    lab.wedge(&second);
    cluster.wait_condition("RestartHeldBack", "BudgetExhausted");
    prometheus.wait_alert("KmsRestartBudgetExhausted", "budget");
    assert!(second.exists() && cluster.evictions() == 1 && cluster.events("Evicting").len() == 1);
    assert_eq!(cluster.resource()["status"]["restarts"].as_array().unwrap().len(), 1);
    cluster.audit();
}
