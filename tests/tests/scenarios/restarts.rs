//! Containers that die, under a kubelet with its default timers.

use std::time::{Duration, Instant};

use kms_lab::{
    Lab,
    clients::kms::DataKey,
    faults::tripwire::Fault,
    host::shell::{Run as _, command},
    json::text,
    kubernetes::{
        NAMESPACE, OPERATOR_NAMESPACE,
        kubectl::{self, kubectl},
        operator::Operator,
        pod::{FRONT, JVM, SIDECAR},
    },
    lab::cluster::{Cluster, LATER_RANGER, THROUGH_TRIPWIRE},
    servers::{postgres, ranger::MASTER_PASSWORD},
    wait,
};

crate::scenarios![
    a_jvm_outlives_its_front_and_sidecar_and_long_waits_end_in_new_pods,
    a_third_restart_replaces_the_pod_and_each_restart_is_told_once,
    a_pod_keeps_its_secrets_when_they_are_overwritten,
    a_jvm_in_doubt_follows_new_keys_until_the_others_can_stand_in,
    containers_that_start_during_an_outage_wait_for_the_database,
];

/// Of a create, as the tripwire counts it in `LATER_RANGER`.
const FIRST_INSERT: u32 = 2;

fn assert_all_decrypt(cluster: &Cluster, data_key: &DataKey) {
    cluster.wait_ready();
    for pod in cluster.pods() {
        pod.kms.assert_decrypts(data_key);
    }
}

fn a_jvm_outlives_its_front_and_sidecar_and_long_waits_end_in_new_pods(lab: &Lab) {
    lab.use_default_kubelet();
    let cluster = lab.cluster("outlive", &[LATER_RANGER, "slo: {pausedBy: dana}"]);
    let data_key = cluster.kms().seed("zone");
    let [first, second] = cluster.replicas();
    let victims = [(&first, FRONT), (&second, SIDECAR)];
    let jvms = || victims.map(|(pod, _)| (pod.pid(JVM), pod.restarts(JVM)));
    let before = jvms();

    // They stay down for 0, 10, 20 and 40 s, and then would for 80 s.
    for restarts in 0..5 {
        std::thread::scope(|scope| {
            for (pod, container) in victims {
                scope.spawn(move || pod.kill_after(restarts, container));
            }
        });
    }
    let waits = victims.map(|(pod, container)| format!("{container} in {} waits 80 s", pod.name));
    wait::until_ok("status shows both waits", || {
        let message = cluster.wait_condition("BackOff", "Paused");
        if waits.iter().all(|wait| message.contains(wait)) { Ok(()) } else { Err(message) }
    });
    let shown = command("kubectl-kms", &["status", "outlive", "-n", NAMESPACE]).output_text();
    assert!(waits.iter().all(|wait| shown.matches(wait).count() == 2), "{shown}");
    assert_eq!(jvms(), before);

    // Neither pod can say how the database is.
    lab.firewall.close_port(postgres::PORT);
    cluster.edit("slo: {pausedBy: null}");
    assert!(cluster.wait_condition("BackOff", "DependencyDown").contains("PostgreSQL"));
    assert_eq!(cluster.evictions(), 0);
    lab.firewall.open_port(postgres::PORT);
    wait::until("a pod is replaced", || cluster.evictions() > 0);
    wait::until("the other is replaced too, or is back by itself", || cluster.condition("BackOff").is_null());
    assert_all_decrypt(&cluster, &data_key);
}

fn a_third_restart_replaces_the_pod_and_each_restart_is_told_once(lab: &Lab) {
    lab.use_default_kubelet();
    let cluster = lab.cluster("third", &[LATER_RANGER, THROUGH_TRIPWIRE]);
    let data_key = cluster.kms().seed("zone");
    let [pod, other] = cluster.replicas();
    let total = |reason: &str| {
        let [operator] = Operator::pods();
        operator.metric(&format!(
            r#"kms_restarts_total{{kms_cluster="third",namespace="{NAMESPACE}",reason="{reason}"}}"#
        ))
    };
    let doubt = |key: &str| {
        // Otherwise a peer would get the write.
        pod.by_itself(|kms| kms.assert_decrypts(&data_key));
        lab.tripwire.arm(&pod.ip, FIRST_INSERT, Fault::Refuse);
        pod.kms.create(key).unwrap_err();
        lab.tripwire.disarm();
    };
    let wait_back = |restarts| {
        wait::until("the JVM is back", || pod.restarts(JVM) == restarts);
        pod.wait_serving();
    };
    doubt("first");
    wait_back(1);
    pod.kill(JVM);
    wait_back(2);
    kubectl(&["delete", "pods", "--all", "-n", OPERATOR_NAMESPACE]).output_text();
    wait::until("the next operator has the totals", || total("killed") > 0.0);

    // The front holds the restart slot until its JVM is back. After a failed probe the kubelet counts its wait
    // from the end before this one, which may leave none, so the JVM is killed here.
    doubt("third");
    wait::until("the front asks for a restart", || {
        pod.front().keys.unwrap().requested_restarts.iter().any(|request| request.message.contains("third"))
    });
    pod.kill(JVM);
    wait::until("the pod is replaced", || cluster.evictions() == 1);
    let evicted = Instant::now();
    assert_all_decrypt(&cluster, &data_key);
    let serving = evicted.elapsed();
    wait::until("the restart slot is free", || {
        cluster.sql("SELECT count(*) FROM kms_operator_restarts WHERE expires > now()") == ["0"]
    });
    eprintln!(
        "after the eviction, a new pod served in {serving:.1?} and the slot was free in {:.1?}",
        evicted.elapsed()
    );
    assert!(evicted.elapsed() < serving + Duration::from_secs(30), "other replicas would queue");
    assert!(!pod.exists() && other.restarts(JVM) == 0);

    let mut told = cluster.events("ContainerRestart");
    told.sort();
    let causes: Vec<_> = told.iter().filter_map(|note| note.split(['(', ')']).nth(1)).collect();
    assert_eq!(causes, ["write_in_doubt", "killed", "killed"], "{told:?}");
    let replaced = cluster.events("Replacing");
    assert!(
        replaced.len() == 1 && replaced[0].contains(&format!("{JVM} in {} waits", pod.name)),
        "{replaced:?}"
    );
    let totals = ["killed", "write_in_doubt", "back_off", "unknown"].map(|reason| total(reason).to_string());
    assert_eq!(totals, ["2", "1", "1", "0"]);
}

fn a_pod_keeps_its_secrets_when_they_are_overwritten(lab: &Lab) {
    let write = |master: &str, database: &str| {
        kubectl::secret("kept-master", &[("password", master)]);
        kubectl::secret("kept-db", &[("username", postgres::USER), ("password", database)]);
    };
    write(MASTER_PASSWORD, postgres::PASSWORD);
    let own = "{replicas: 1, masterKeySecret: kept-master, postgres: {credentialsSecret: kept-db}}";
    let cluster = lab.cluster("overwritten", &[LATER_RANGER, own]);
    let (data_key, [pod]) = (cluster.kms().seed("zone"), cluster.replicas());
    let copies = || {
        let copies = format!("{},app.kubernetes.io/component=secret-copy", cluster.selector());
        kubectl::list(&["secrets", "-l", &copies])
            .iter()
            .map(|copy| text(&copy["metadata"]["name"]))
            .collect::<Vec<_>>()
    };
    let first = copies();

    // The operator refuses the one, and only the database can refuse the other.
    for (master, reason, container) in
        [("wrong\n", "InvalidSecret", JVM), ("wrong", "DatabaseRefused", FRONT)]
    {
        write(master, "wrong");
        cluster.wait_condition("Stalled", reason);
        pod.kill(container);
        wait::until("the container is back", || pod.restarts(container) == 1);
        pod.wait_serving();
        pod.kms.assert_decrypts(&data_key);
    }
    assert_eq!((first.len(), copies().len()), (1, 2));

    write(MASTER_PASSWORD, postgres::PASSWORD);
    assert_all_decrypt(&cluster, &data_key);
    wait::until("the unused copy is gone", || copies() == first);
    assert_eq!(cluster.pod_names(), [pod.name]);
}

fn a_jvm_in_doubt_follows_new_keys_until_the_others_can_stand_in(lab: &Lab) {
    let cluster = lab.cluster("cover", &[THROUGH_TRIPWIRE, "replicas: 3"]);
    let rolled = cluster.kms().seed("rolled");
    let [pod, writer, absent] = cluster.replicas();
    pod.by_itself(|kms| kms.assert_decrypts(&rolled));
    lab.firewall.cut_off(&absent.ip);
    wait::until("it has noticed", || absent.front().keys.unwrap().unreachable.is_some());
    lab.tripwire.arm_kind(&pod.ip, "INSERT", 2, Fault::Reset);
    assert!(pod.kms.create("doubted").unwrap_err().is_retryable());
    lab.tripwire.disarm();
    let awaits_peers =
        || cluster.condition("KeysHealthy")["message"].to_string().contains("waits until the other");
    wait::until("status says that the restart waits", awaits_peers);

    writer.kms.roll("rolled").unwrap();
    let data_keys = [writer.kms.seed("new"), writer.kms.generate("rolled").unwrap()];
    let jvm = pod.pid(JVM);
    writer.freeze(JVM);
    for data_key in &data_keys {
        pod.kms.assert_decrypts(data_key);
    }
    assert!(awaits_peers() && pod.pid(JVM) == jvm);

    writer.thaw(JVM);
    lab.firewall.heal();
    wait::until("the JVM restarts", || pod.restarts(JVM) == 1);
    assert_all_decrypt(&cluster, &data_keys[0]);
    cluster.audit();
}

fn containers_that_start_during_an_outage_wait_for_the_database(lab: &Lab) {
    let cluster = lab.cluster("waiting", &["replicas: 1"]);
    let (data_key, [pod]) = (cluster.kms().seed("zone"), cluster.replicas());
    let outage = lab.postgres.begin_outage();
    pod.kill(JVM);
    cluster.edit("replicas: 2");
    wait::until("the next JVM has begun", || pod.restarts(JVM) == 1);
    let stock = lab.unguarded_exit_code("waiting-stock", "waiting");
    let message = cluster.wait_condition("Ready", "DatabaseRefused");
    drop(outage);
    assert_eq!(stock, 1, "a stock JVM that starts meanwhile exits");
    assert!(message.contains("PostgreSQL at db.example.com:5432: connect"), "{message}");

    assert_all_decrypt(&cluster, &data_key);
    assert_eq!(pod.restarts(JVM), 1);
    assert!(cluster.pods().iter().all(|pod| pod.restarts("prepare-database") == 0));
}
