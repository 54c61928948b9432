//! What a pod has in place before its KMS runs.

use kms_common::config::SIDECAR_ADMIN_PORT;
use kms_lab::{
    Lab,
    host::shell::{Run as _, line},
    json::text,
    kubernetes::{
        OPERATOR_NAMESPACE, kubectl,
        pod::{JVM, Pod},
    },
    lab::cluster::LATER_RANGER,
    wait,
};

crate::scenarios![
    the_kms_waits_for_a_late_sidecar_and_has_our_keepalives_in_its_own_namespace,
    a_new_pod_is_not_ready_until_it_has_both_stores_at_once
];

/// Keeps the kubelet's probes from every sidecar, until dropped.
struct LateSidecars;

impl LateSidecars {
    fn begin() -> Self {
        let operators = kubectl::list(&["pods", "-n", OPERATOR_NAMESPACE]);
        let spared = operators.iter().filter_map(|pod| pod["status"]["podIP"].as_str());
        let rules = format!(
            "table ip late {{ chain out {{ type filter hook output priority 0; \
             ip daddr != {{ {} }} tcp dport {SIDECAR_ADMIN_PORT} reject; }}; }}\n",
            spared.collect::<Vec<_>>().join(",")
        );
        line("nft -f -").attempt(&rules).expect("a rule in the node's namespace");
        Self
    }
}

impl Drop for LateSidecars {
    fn drop(&mut self) {
        let _ = line("nft delete table ip late").attempt("");
    }
}

fn the_kms_waits_for_a_late_sidecar_and_has_our_keepalives_in_its_own_namespace(lab: &Lab) {
    lab.postgres.create_database("late");
    let late = LateSidecars::begin();
    let keepalive = "network: {keepalive: {idle: 21s, interval: 4s, count: 6}}";
    let cluster = lab.apply_cluster("late", &[LATER_RANGER, "replicas: 1", keepalive]);
    let begun = || -> Vec<String> {
        let pods = kubectl::list(&["pods", "-l", &cluster.selector()]);
        let containers = pods.iter().filter_map(|pod| pod["status"]["initContainerStatuses"].as_array());
        let begun = containers.flatten().filter(|container| container["state"]["waiting"].is_null());
        begun.map(|container| text(&container["name"])).collect()
    };
    wait::until("the sidecar runs", || !begun().is_empty());
    wait::throughout(4, "nothing else has begun", || begun() == ["kms-sidecar"]);
    drop(late);
    cluster.wait_ready();

    let [pod] = cluster.replicas();
    assert_eq!(pod.restarts(JVM), 0);
    let files = ["time", "intvl", "probes"].map(|name| format!("/proc/sys/net/ipv4/tcp_keepalive_{name}"));
    let inside =
        line(&format!("nsenter --net --target={} cat {}", pod.pid(JVM), files.join(" "))).output_text();
    assert_eq!(inside.split_whitespace().collect::<Vec<_>>(), ["21", "4", "6"]);
}

fn a_new_pod_is_not_ready_until_it_has_both_stores_at_once(lab: &Lab) {
    lab.postgres.create_database("both");
    lab.zookeeper.freeze();
    let cluster = lab.apply_cluster("both", &[LATER_RANGER, "replicas: 1"]);
    let cause = || cluster.pods().pop().filter(Pod::front_answers).and_then(|pod| pod.front().not_ready);
    wait::until("it lacks only ZooKeeper", || cause().is_some_and(|cause| cause.contains("no token key")));
    let [pod] = cluster.replicas();
    let outage = lab.postgres.begin_outage();
    wait::until("it has noticed", || pod.front().keys.unwrap().unreachable.is_some());
    lab.zookeeper.thaw();
    wait::until("it has ZooKeeper", || !cause().is_some_and(|cause| cause.contains("no token key")));
    assert!(cause().expect("it is not ready").contains("PostgreSQL"));
    drop(outage);
    cluster.wait_ready();
}
