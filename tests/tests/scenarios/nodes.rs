//! A node is lost, under Kubernetes' own timer for noticing that.

use kms_lab::{
    Lab,
    clients::hadoop::Hadoop,
    host::{progress, shell::Run as _},
    kubernetes::{
        images,
        kubectl::{self, kubectl},
        node,
        operator::Operator,
        pod::{JVM, Pod},
        second_node::{self, SecondNode},
        volume,
    },
    lab::cluster::Cluster,
    wait,
};

crate::scenarios![a_lost_node_costs_no_key_and_its_pod_is_named_until_it_is_known_to_be_gone];

/// Saves the minute that a pod would stay on the lost node.
const LEAVE_AT_ONCE: &str = "podTemplate: {spec: {tolerations: \
                             [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]}}";

/// Sends new pods to the second node until dropped.
struct Cordon;

impl Cordon {
    fn first_node() -> Self {
        kubectl(&["cordon", "lab"]).output_text();
        Self
    }
}

impl Drop for Cordon {
    fn drop(&mut self) {
        let _ = kubectl(&["uncordon", "lab"]).attempt("");
    }
}

fn on_second_node(cluster: &Cluster) -> Pod {
    cluster.wait_ready();
    cluster.pods().into_iter().find(|pod| pod.node == second_node::NAME).expect("a pod is there")
}

fn a_lost_node_costs_no_key_and_its_pod_is_named_until_it_is_known_to_be_gone(lab: &Lab) {
    let cluster = lab.cluster("nodes", &["{replicas: 1, slo: {lockHold: 3s}}", LEAVE_AT_ONCE]);
    let [survivor] = cluster.replicas();
    let kept = survivor.kms.seed("kept");
    // It is never used, or Ranger 2.0.0 would have to restart to drop it.
    survivor.kms.create("reused").unwrap();
    node::import(&images::hadoop());
    let mut node = SecondNode::join();
    volume::for_claim("roaming-keystore", "ReadWriteOncePod");
    let cordon = Cordon::first_node();
    cluster.edit("replicas: 2");
    kubectl::apply(&crate::hadoop_flavor::manifest(
        "roaming",
        &format!("{{zookeeper: null, {LEAVE_AT_ONCE}}}"),
    ));
    let hadoop = lab.adopt("roaming");
    let [lost, lost_hadoop] = [&cluster, &hadoop].map(on_second_node);
    drop(cordon);
    cluster.wait_peers();
    let in_keystore = hadoop.kms().seed("zone");
    // With a new connection for each request, so that the lost pod gets its share until it leaves the Service.
    let mut client = Hadoop::with_settings(&cluster.kms(), &["-Dhttp.keepAlive=false"]);
    client.start_decrypting(&kept);

    node.cut_off();
    let replaced = |lost: &Pod| {
        wait::until("a new pod serves in its place", || {
            survivor.kms.assert_decrypts(&kept);
            cluster.pod_names().iter().all(|name| *name != lost.name)
                && cluster.condition("Ready")["status"] == "True"
        });
        assert!(lost.exists());
        (0..20).for_each(|_| cluster.kms().assert_decrypts(&kept));
    };
    let assert_fenced = |lost: &Pod| {
        survivor.kms.delete("reused").unwrap();
        let refusal = wait::until_ok("only the lost pod has not dropped the key", || {
            let refusal = cluster.kms().create("reused").unwrap_err().body;
            let is_alone = refusal.contains(&lost.name)
                && cluster.pod_names().iter().all(|name| !refusal.contains(name));
            if is_alone { Ok(refusal) } else { Err(refusal) }
        });
        assert!(refusal.contains("make sure that the node is off"), "{refusal}");
    };
    assert!(cluster.wait_condition("PodsUnobserved", "PodsUnobserved").contains(&lost.name));
    replaced(&lost);
    assert_fenced(&lost);
    assert!(hadoop.wait_condition("Ready", "Unschedulable").contains("ReadWriteOncePod"));
    assert!(
        cluster.wait_condition("PodStuck", "PodStuck").contains(&format!("{} on node second", lost.name))
    );
    assert_eq!(cluster.resource()["status"]["stuckPods"][0], *lost.name);
    let [operator] = Operator::pods();
    wait::until("a metric names it", || {
        let metrics = operator.get("metrics");
        metrics.lines().any(|line| line.starts_with("kms_cluster_stuck_pod{") && line.contains(&lost.name))
    });
    assert!(lost_hadoop.exists() && hadoop.pods().iter().all(|pod| pod.node.is_empty()));
    let (mut failed, mut stall) = (0, std::time::Duration::ZERO);
    wait::until("no decrypt waits for the lost pod", || {
        let stats = client.after_decrypts(50);
        (failed, stall) = (failed + stats.failed, stall.max(stats.stall));
        stats.hanging == 0
    });
    drop(client);
    assert_eq!(failed, 0);
    progress(&format!("the longest decrypt took {stall:.1?}"));

    // The stuck pod holds no other remedy up. Its successor goes to the second node once that is back.
    let wedged = cluster.pods().into_iter().find(|pod| pod.name != survivor.name).unwrap();
    let cordon = Cordon::first_node();
    wedged.freeze(JVM);
    wait::until("the frozen pod is evicted", || cluster.evictions() == 1);
    node.reconnect();
    wait::until("the node has stopped its old pods", || !lost.exists() && !lost_hadoop.exists());
    let [lost, lost_hadoop] = [&cluster, &hadoop].map(on_second_node);
    drop(cordon);
    wait::until("no pod is called stuck", || cluster.condition("PodStuck").is_null());
    hadoop.kms().assert_decrypts(&in_keystore);
    wait::until_ok("the name is free", || survivor.kms.create("reused"));

    node.power_off();
    replaced(&lost);
    assert_fenced(&lost);
    assert!(lost_hadoop.exists() && hadoop.pods().iter().all(|pod| pod.node.is_empty()));
    node.power_on();
    wait::until_ok("the name is free again", || survivor.kms.create("reused"));
    hadoop.wait_ready();
    hadoop.kms().assert_decrypts(&in_keystore);
    cluster.audit();
}
