//! A client that never retries and stays on one replica, while that replica is in trouble.

use std::time::Duration;

use kms_common::report::KEY_WRITE_LOCK;
use kms_lab::{
    Lab,
    clients::kms::DataKey,
    host::shell::Run as _,
    kubernetes::{
        images,
        kubectl::{self, kubectl},
        node,
        pod::{FRONT, JVM, Pod, SIDECAR},
    },
    lab::cluster::Cluster,
    servers::{postgres, zookeeper},
    wait,
};
use nix::sys::signal::Signal;

use crate::{keys::steps::restart_fronts, tokens::curl};

crate::scenarios![
    a_troubled_replica_fails_no_request,
    a_write_behind_one_that_lost_the_database_goes_to_a_peer,
    a_roll_from_the_last_release_fails_no_request
];

const DECRYPTS_AND_WRITES: usize = 3;

fn status_with(token: &str, pod: &Pod) -> u16 {
    curl(pod).with_token(token).send("GET key/zone/_metadata").status
}

#[track_caller]
fn assert_serves(pod: &Pod, data_key: &DataKey, new_key: &str) {
    pod.through_peer(|kms| {
        for round in 0..DECRYPTS_AND_WRITES {
            kms.assert_decrypts(data_key);
            kms.assert_decrypts(&kms.seed(&format!("{new_key}{round}")));
        }
    });
}

fn a_troubled_replica_fails_no_request(lab: &Lab) {
    let cluster = lab.cluster("troubled", &["{slo: {action: Alert}, networkPolicy: {}}"]);
    let [pod, other] = cluster.replicas();
    let data_key = pod.kms.seed("zone");
    let admitted = kubectl::get(&["networkpolicy", "troubled"])["spec"]["ingress"][2].take();
    assert_eq!(admitted["ports"][0]["port"], 9612);
    assert_eq!(admitted["from"][0]["podSelector"]["matchLabels"]["app.kubernetes.io/instance"], "troubled");

    pod.freeze(JVM);
    assert_serves(&pod, &data_key, "frozen");
    wait::until("it is unready, whatever its peer does for it", || pod.front().not_ready.is_some());
    pod.thaw(JVM);
    pod.wait_serving();

    pod.kill(JVM);
    assert_serves(&pod, &data_key, "killed");
    wait::until("the JVM is back", || pod.restarts(JVM) == 1 && pod.is_serving());

    other.kill(FRONT);
    wait::until("the next front has the port", || other.restarts(FRONT) == 1 && other.is_serving());
    assert!(
        kubectl(&["logs", &other.name, "-c", SIDECAR]).output_text().contains("holding its clients' port")
    );
    cluster.wait_peers();

    cut_off_from_both_stores(lab, &pod, &other, &data_key);
    only_one_replica_has_the_key(lab, &pod, &other);
    no_replica_can_serve(&pod, &other, &data_key);
    a_write_that_waits_for_the_database_turns_no_read_away(lab, &cluster, &pod, &data_key);
    a_staler_peer_revives_nothing(lab, &pod, &other);
    cluster.audit();
}

fn cut_off_from_both_stores(lab: &Lab, pod: &Pod, other: &Pod, data_key: &DataKey) {
    let issue = |pod| curl(pod).get_token("&user.name=alice&renewer=yarn");
    let cancelled = issue(pod);
    assert_eq!(status_with(&cancelled, pod), 200);
    lab.firewall.cut_off(&pod.ip);
    // Before the pod can have noticed.
    let (unseen_key, unseen_token) = (other.kms.seed("unseen"), issue(other));
    pod.through_peer(|kms| kms.assert_decrypts(&unseen_key));
    assert_eq!(status_with(&unseen_token, pod), 200);
    assert_serves(pod, data_key, "cut-off");
    assert_eq!(status_with(&issue(pod), other), 200);

    curl(other).send(&format!("PUT ?op=CANCELDELEGATIONTOKEN&user.name=alice&token={cancelled}")).expect(200);
    wait::until("the cancellation holds there too", || status_with(&cancelled, pod) == 403);
    assert!(pod.front().not_ready.is_none());
    lab.firewall.heal();
    pod.wait_serving();
}

/// PostgreSQL goes away before `pod` has loaded a key, and then the replica that has it is struck twice.
fn only_one_replica_has_the_key(lab: &Lab, pod: &Pod, holder: &Pod) {
    lab.firewall.cut_off(&pod.ip);
    let data_key = holder.kms.seed("single");
    lab.firewall.close_port(postgres::PORT);
    restart_fronts(&[(holder, Signal::SIGKILL)]);
    pod.through_peer(|kms| kms.assert_decrypts(&data_key));

    wait::until("the outage is too old to hold a request for", || {
        holder.front().keys.unwrap().stale_seconds > 25.0
    });
    holder.freeze(JVM);
    wait::until("it knows", || holder.front().not_ready.is_some());
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| pod.kms.assert_decrypts(&data_key));
        wait::throughout(4, "the request waits for the replica", || !waiting.is_finished());
        holder.thaw(JVM);
    });
    let log = kubectl(&["logs", &pod.name, "-c", FRONT]).output_text();
    assert!(
        log.lines().any(|line| line.contains("a request waited") && line.contains("PostgreSQL")),
        "{log}"
    );
    lab.firewall.heal();
    pod.wait_serving();
    holder.wait_serving();
}

fn no_replica_can_serve(pod: &Pod, other: &Pod, data_key: &DataKey) {
    for frozen in [pod, other] {
        frozen.freeze(JVM);
    }
    wait::until("both know", || [pod, other].iter().all(|pod| pod.front().not_ready.is_some()));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| pod.kms.assert_decrypts(data_key));
        wait::until("the request is held", || pod.metric("kms_front_held_requests") > 0.0);
        other.thaw(JVM);
        waiting.join().unwrap();
    });
    pod.thaw(JVM);
    pod.wait_serving();
    other.wait_serving();
}

/// With a large table, reads shun a replica that is about to write. Its JVM may be the only one that is free.
fn a_write_that_waits_for_the_database_turns_no_read_away(
    lab: &Lab,
    cluster: &Cluster,
    pod: &Pod,
    data_key: &DataKey,
) {
    cluster.copy_key("unseen", 150);
    wait::until("it has loaded the large table", || {
        pod.front().keys.unwrap().table_seconds > 0.3 && pod.is_serving()
    });
    pod.by_itself(|kms| kms.roll("copy150ofunseen")).unwrap();
    pod.by_itself(|kms| kms.assert_decrypts(data_key));

    let mut session = lab.postgres.session(&cluster.name);
    session.batch_execute("BEGIN; SELECT FROM kms_operator_turn FOR UPDATE").unwrap();
    let shunned = || pod.metric(r#"kms_front_handoffs_total{outcome="served",reason="reloading"}"#);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| pod.kms.create("waiting"));
        let waited = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' \
                      AND now() - query_start > '0.7 s'";
        wait::until("the write has waited", || writing.is_finished() || !cluster.sql(waited).is_empty());
        let before = shunned();
        pod.kms.assert_decrypts(data_key);
        let after = shunned();
        drop(session);
        assert!(after <= before, "the read left a JVM that had nothing to do");
    });
}

/// Only the replica that missed the delete has a JVM that runs.
fn a_staler_peer_revives_nothing(lab: &Lab, pod: &Pod, stale: &Pod) {
    pod.kms.create("deleted").unwrap();
    let data_key = stale.without_peers(|kms| kms.generate("deleted")).unwrap();
    for port in [postgres::PORT, zookeeper::PORT] {
        lab.firewall.drop_packets(&format!("ip saddr {} tcp dport {port}", stale.ip));
    }
    pod.kms.delete("deleted").unwrap();
    pod.freeze(JVM);
    wait::until("it knows", || pod.front().not_ready.is_some());
    pod.through_peer(|kms| kms.generate("zone")).unwrap();
    pod.kms.with_timeout(Duration::from_secs(3)).decrypt(&data_key).unwrap_err();
    pod.thaw(JVM);
    lab.firewall.heal();
}

fn a_write_behind_one_that_lost_the_database_goes_to_a_peer(lab: &Lab) {
    let cluster = lab.cluster("queued", &["{slo: {action: Alert}}"]);
    let pods = cluster.replicas::<2>();
    let data_key = pods[0].kms.seed("zone");
    let write_lock =
        |pod: &Pod| pod.front().locks.into_iter().find(|lock| lock.name == KEY_WRITE_LOCK).unwrap();
    let mut session = lab.postgres.session(&cluster.name);
    session.batch_execute("BEGIN; LOCK ranger_keystore IN EXCLUSIVE MODE").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| pods[0].kms.create("stuck"));
        let blocked = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' \
                       AND query LIKE 'INSERT INTO ranger_keystore%'";
        wait::until("a JVM is storing the key", || !cluster.sql(blocked).is_empty());
        let writer = pods.iter().find(|pod| write_lock(pod).holder.is_some()).unwrap();
        // With no peer to go to, it queues whatever the state of its replica.
        let queued = writer.without_peers(|_| {
            let queued = scope.spawn(|| writer.kms.with_timeout(Duration::from_secs(20)).create("queued"));
            wait::until("the second write waits", || write_lock(writer).waiters > 0);
            queued
        });
        lab.firewall.cut_off(&writer.ip);
        drop(session);
        queued.join().unwrap().unwrap();
        writer.kms.assert_decrypts(&data_key);
        lab.firewall.heal();
    });
    cluster.audit();
}

fn warnings(cluster: &Cluster) -> Vec<String> {
    let logs = kubectl(&["logs", "-l", &cluster.selector(), "-c", FRONT, "--tail=-1"]).output_text();
    logs.lines().filter(|line| line.contains("WARN")).map(str::to_owned).collect()
}

fn a_roll_from_the_last_release_fails_no_request(lab: &Lab) {
    let released = format!("sidecarImage: '{}'", node::import(&images::released_sidecar()));
    let cluster = lab.cluster("from-released", &[&released]);
    let (kms, old_pods) = (cluster.kms(), cluster.replicas::<2>());
    let mut hadoop = kms_lab::clients::hadoop::Hadoop::new(&kms);
    hadoop.start_decrypting(&kms.seed("zone"));

    cluster.edit("sidecarImage: null");
    wait::until("the old pods are gone", || old_pods.iter().all(|pod| !pod.exists()));
    cluster.wait_ready();
    cluster.wait_peers();
    hadoop.after_decrypts(100).assert_none_failed();
    let warnings = warnings(&cluster);
    assert!(warnings.len() <= 4, "{warnings:#?}");
}
