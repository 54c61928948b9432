//! Status names each mistake, and says when the operator cannot see.

use kms_lab::{
    Lab,
    host::{network::NODE, progress, shell::Run as _},
    json::{text, yaml},
    kubernetes::{
        kubectl::{self, kubectl},
        operator::Operator,
        pod::JVM,
    },
    lab::cluster::{Cluster, LATER_RANGER},
    servers::{pki::Certificate, postgres, ranger_admin::RangerAdmin},
    wait::{self, timed},
};

crate::scenarios![
    each_mistake_is_named_with_its_fix_and_keeps_one_reason,
    a_pod_that_the_operator_cannot_reach_is_not_called_ready,
    a_spec_that_cannot_be_applied_stops_no_remedy,
];

/// A change to the example, the reason that `Ready` must get, and words of its message.
type Mistake<'a> = (&'a str, &'a str, &'a [&'a str]);

fn assert_named(lab: &Lab, batch: &str, mistakes: &[Mistake<'_>]) {
    let apply = |(index, (change, ..)): (usize, &Mistake<'_>)| {
        let name = format!("{batch}{index}");
        lab.postgres.create_database(&name);
        lab.apply_cluster(&name, &[LATER_RANGER, "{replicas: 1, resources: {requests: {cpu: 10m}}}", change])
    };
    let (clusters, took) = timed(|| {
        let clusters: Vec<_> = mistakes.iter().enumerate().map(apply).collect();
        for (cluster, (_, reason, _)) in clusters.iter().zip(mistakes) {
            cluster.wait_condition("Ready", reason);
        }
        clusters
    });
    progress(&format!("{} mistakes were named within {took:.0?}", mistakes.len()));
    for (cluster, (_, _, words)) in clusters.iter().zip(mistakes) {
        for shown in
            [kubectl(&["get", "kms", &cluster.name, "-o", "wide"]).output_text(), cluster.plugin_status()]
        {
            assert!(words.iter().all(|word| shown.contains(word)) && !shown.contains("ApiError"), "{shown}");
        }
    }
    // Through the first restart of a container that fails.
    wait::throughout(12, "each keeps its reason", || {
        clusters
            .iter()
            .zip(mistakes)
            .all(|(cluster, (_, reason, _))| cluster.condition("Ready")["reason"] == *reason)
    });
}

fn each_mistake_is_named_with_its_fix_and_keeps_one_reason(lab: &Lab) {
    kubectl::secret(
        "wrong",
        &[("username", postgres::USER), ("password", "wrong"), ("ca.crt", &Certificate::new("a").authority)],
    );
    let database = "DatabaseRefused";
    assert_named(
        lab,
        "database",
        &[
            (
                "postgres: {hosts: ['dd.example.com:5432']}",
                database,
                &["dd.example.com:5432", "DNS", "spec.postgres"],
            ),
            (
                "postgres: {hosts: ['db.example.com:5433']}",
                database,
                &["db.example.com:5433", "refused", "spec.postgres"],
            ),
            ("postgres: {database: absent}", database, &["\"absent\" does not exist", "spec.postgres"]),
            ("postgres: {credentialsSecret: wrong}", database, &["password", "spec.postgres"]),
            (
                "postgres: {tls: {caSecret: wrong}}",
                database,
                &["db.example.com:5432", "tls", "spec.postgres"],
            ),
            (
                "secretKeys: {postgresPassword: absent}",
                "InvalidSecret",
                &["kms-db", "\"absent\"", "spec.secretKeys"],
            ),
            (
                "kerberos: {keytabSecret: wrong, realm: R}",
                "InvalidSecret",
                &["spec.kerberos.keytabSecret", "add it"],
            ),
            (
                "kerberos: {keytabSecret: a, realm: R, nameRules: [RULE]}",
                "InvalidSpec",
                &["spec.kerberos.nameRules[0]"],
            ),
        ],
    );
    let admin = RangerAdmin::start();
    admin.refuse_anonymous_downloads();
    let with_admin =
        |url: &str| format!("{{acls: null, rangerAdmin: {{urls: ['{url}'], service: prod_kms}}}}");
    assert_named(
        lab,
        "other",
        &[
            (
                "zookeeper: {hosts: ['zz.example.com:2181']}",
                "ZooKeeperUnreachable",
                &["zz.example.com:2181", "spec.zookeeper"],
            ),
            (
                "zookeeper: {tls: {caSecret: wrong}}",
                "ZooKeeperUnreachable",
                &["zk-0.example.com:2181", "tls", "spec.zookeeper"],
            ),
            (
                &with_admin(&format!("http://{NODE}:1")),
                "NoPolicies",
                &[&format!("{NODE}:1"), "refused", "spec.rangerAdmin"],
            ),
            (&with_admin(&admin.url), "NoPolicies", &[&admin.url, "400", "login"]),
            (
                &format!("image: localhost/kms-operator:{}", env!("CARGO_PKG_VERSION")),
                "ContainerFailed",
                &["spec.image"],
            ),
            (
                "podTemplate: {spec: {nodeSelector: {absent: x}}}",
                "Unschedulable",
                &["selector", "spec.podTemplate"],
            ),
        ],
    );
    let quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: 0}, \
                 scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [rationed]}]}}}";
    kubectl::apply(&yaml(quota));
    kubectl::apply(&yaml(
        "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: rationed}, value: 0}",
    ));
    wait::until("the quota counts", || kubectl::get(&["quota", "none"])["status"]["used"].is_object());
    let rationed = "podTemplate: {spec: {priorityClassName: rationed}}";
    assert_named(lab, "quota", &[(rationed, "PodsRefused", &["exceeded quota: none", "change that quota"])]);
}

fn a_pod_that_the_operator_cannot_reach_is_not_called_ready(lab: &Lab) {
    let cluster = lab.cluster("unseen", &[LATER_RANGER, "replicas: 1"]);
    let ([pod], [operator]) = (cluster.replicas(), Operator::pods());
    pod.nft(&format!(
        "table ip deny {{ chain in {{ type filter hook input priority 0; ip saddr {} drop; }}; }}",
        operator.ip
    ));
    let message = cluster.wait_condition("Ready", "PodsUnobserved");
    assert!(message.contains(&pod.name) && message.contains("NetworkPolicy"), "{message}");
    wait::until("an Event says so", || cluster.events("PodsUnobserved").len() == 1);
    wait::until("a metric says so", || {
        operator.get("metrics").contains(r#"status="True",type="PodsUnobserved"} 1"#)
    });
    pod.nft("delete table ip deny");
    cluster.wait_ready();

    lab.firewall.cut_off(&pod.ip);
    wait::until_ok("the plugin names both servers in the pod's row", || {
        let shown = cluster.plugin_status();
        let row = shown.lines().find(|line| line.starts_with(&pod.name)).unwrap_or_default().to_owned();
        if row.contains("db.example.com") && row.contains("zk-0.example.com") { Ok(()) } else { Err(shown) }
    });
    cluster.wait_condition("TokensShared", "ZooKeeperUnreachable");
}

fn a_spec_that_cannot_be_applied_stops_no_remedy(lab: &Lab) {
    let certificate = Certificate::new("a");
    let store =
        || kubectl::secret("remedy-tls", &[("tls.crt", &certificate.chain), ("tls.key", &certificate.key)]);
    store();
    let cluster = lab.cluster("remedy", &["{replicas: 1, slo: {lockHold: 3s}, tls: {secret: remedy-tls}}"]);
    let [pod] = cluster.replicas();
    // The limit of 3 s must outlast a spec whose own is unusable.
    cluster.edit("slo: {lockHold: 99999999h}");
    cluster.wait_condition("Stalled", "InvalidSpec");
    kubectl(&["delete", "secret", "remedy-tls"]).output_text();
    pod.freeze(JVM);
    assert!(cluster.wait_condition("RestartHeldBack", "SpecNotApplied").contains("remedy-tls"));
    assert!(first_hold_seconds(&cluster) < 10 && cluster.evictions() == 0);
    store();
    wait::until("a new pod serves", || {
        cluster.pods().iter().any(|new| new.name != pod.name && new.is_serving())
    });
    assert_eq!(text(&cluster.condition("Ready")["reason"]), "InvalidSpec");
}

fn first_hold_seconds(cluster: &Cluster) -> i64 {
    cluster.resource()["status"]["incidents"][0]["hold"]["seconds"].as_i64().expect("an incident")
}
