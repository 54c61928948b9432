//! The operator itself and its chart: election, namespaces, bad resources, upgrade and removal.

use kms_lab::{
    Lab,
    faults::black_hole::BlackHole,
    host::{
        sandbox::path,
        shell::{Run as _, repository, write},
    },
    json::{text, yaml_documents},
    kubernetes::{
        NAMESPACE, OPERATOR_NAMESPACE,
        kubectl::{self, helm, kubectl},
        operator::{self, NO_STANDBY, Operator},
    },
    lab::cluster::{Cluster, LATER_RANGER},
    wait,
};
use serde_json::{Value, json};

crate::scenarios![
    a_leader_that_is_cut_off_stops_before_its_standby_starts,
    listed_namespaces_get_roles_only_and_a_lost_one_stops_no_other,
    an_unreadable_resource_says_so_and_stops_no_other,
    clusters_serve_through_uninstall_and_an_upgrade_from_the_released_chart,
    values_are_checked_and_released_ones_still_render,
];

const CHART: &str = "charts/kms-operator";
/// As `helm package` made it from the first release.
const RELEASED_CHART: &str = "tests/config/released-chart.tgz";
/// The operator does all its work for such a cluster, and no JVM has to start.
const NO_PODS: &str = "replicas: 0";

/// Puts the lab's own installation back when dropped.
struct Release;

impl Release {
    fn with(values: &[&str]) -> Self {
        let release = Self;
        operator::install(values).unwrap();
        release
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let restored = operator::install(&[NO_STANDBY]);
        if !std::thread::panicking() {
            restored.unwrap();
            Operator::pods::<1>();
        }
    }
}

fn in_operator_namespace(arguments: &[&str]) -> String {
    kubectl(&["-n", OPERATOR_NAMESPACE]).args(arguments).output_text()
}

#[track_caller]
fn assert_reconciled(cluster: &Cluster) {
    let service = || kubectl::get(&["service", &cluster.name]);
    wait::until("the Service exists", || !service().is_null());
    kubectl(&["delete", "service", &cluster.name]).output_text();
    wait::until("the Service is back", || !service().is_null());
}

fn a_leader_that_is_cut_off_stops_before_its_standby_starts(lab: &Lab) {
    let cluster = lab.apply_cluster("elected", &[NO_PODS]);
    let _release = Release::with(&["leaderElection.leaseSeconds=6"]);
    let mut operators = Operator::pods::<2>();
    wait::until("one reports on the cluster", || {
        operators.iter().any(|operator| operator.metric("kms_cluster_condition") > 0.0)
    });
    operators.sort_by_key(Operator::leads);
    let [standby, leader] = &operators;
    assert_eq!(Operator::lease_holder(), leader.name);
    assert!(!standby.leads() && !standby.get("metrics").contains("kms_cluster_"));

    let hole = BlackHole::new(&format!("ip saddr {} tcp dport 6443", leader.ip));
    wait::until("the standby leads", || standby.leads());
    assert!(!leader.leads() && !leader.get("metrics").contains("kms_cluster_"));
    assert_eq!([leader.get("livez"), leader.get("readyz")], ["ok\n"; 2]);
    assert_reconciled(&cluster);
    drop(hole);

    // The deposed leader is a candidate again, in the same process.
    let passes = leader.metric("kms_operator_passes_total");
    in_operator_namespace(&[
        "annotate",
        "pod",
        &standby.name,
        "controller.kubernetes.io/pod-deletion-cost=-1",
    ]);
    in_operator_namespace(&["scale", "deployment/kms-operator", "--replicas=1"]);
    wait::until("it leads again", || leader.leads() && leader.metric("kms_operator_passes_total") > passes);
    in_operator_namespace(&["scale", "deployment/kms-operator", "--replicas=0"]);
    wait::until("SIGTERM has released the Lease", || Operator::lease_holder().is_empty());
}

fn listed_namespaces_get_roles_only_and_a_lost_one_stops_no_other(lab: &Lab) {
    kubectl(&["create", "namespace", "barred"]).output_text();
    let cluster_wide =
        || kubectl::list(&["clusterroles,clusterrolebindings", "-l", "app.kubernetes.io/name=kms-operator"]);
    assert!(!cluster_wide().is_empty());
    let _release = Release::with(&[NO_STANDBY, "namespaces={kms,barred}"]);
    assert!(cluster_wide().is_empty());
    let account = format!("--as=system:serviceaccount:{OPERATOR_NAMESPACE}:kms-operator");
    for (namespace, verb, resource, allowed) in [
        (NAMESPACE, "get", "secrets", true),
        (NAMESPACE, "list", "secrets", false),
        ("default", "get", "secrets", false),
        (OPERATOR_NAMESPACE, "get", "secrets", false),
        (OPERATOR_NAMESPACE, "update", "leases/another", false),
    ] {
        let answer = kubectl(&["auth", "can-i", &account, "-n", namespace, verb, resource]).attempt("");
        assert_eq!(answer.is_ok(), allowed, "{verb} {resource} in {namespace}");
        if let Err(refusal) = answer {
            assert!(refusal.lines().any(|line| line == "no"), "kubectl failed for another reason: {refusal}");
        }
    }

    let mut binding = kubectl::get(&["rolebinding", "kms-operator", "-n", "barred"]);
    kubectl(&["delete", "rolebinding", "kms-operator", "-n", "barred"]).output_text();
    in_operator_namespace(&[
        "set",
        "env",
        "deployment/kms-operator",
        "KMS_OPERATOR_NAMESPACES=barred,kms,missing",
    ]);
    in_operator_namespace(&["rollout", "status", "deployment/kms-operator", "--timeout=60s"]);
    let [operator] = Operator::pods();
    for namespace in ["barred", "default"] {
        let mut manifest = lab.manifest("elsewhere", &[NO_PODS]);
        manifest["metadata"]["namespace"] = namespace.into();
        kubectl::apply(&manifest);
    }
    assert_reconciled(&lab.apply_cluster("listed", &[NO_PODS]));
    let errors = |scope: &str| {
        operator
            .metric(&format!("kms_operator_watch_errors_total{{resource=\"kmsclusters\",scope=\"{scope}\"}}"))
    };
    assert!(errors("barred") > 0.0 && errors("missing") > 0.0 && errors(NAMESPACE) < 1.0);
    let has_status =
        |namespace| kubectl::get(&["kms", "elsewhere", "-n", namespace])["status"]["observedGeneration"] == 1;
    assert!(!has_status("barred"));

    binding["metadata"]["resourceVersion"].take();
    kubectl::apply(&binding);
    wait::until("the namespace is served again", || has_status("barred"));
    assert!(!has_status("default"));
    kubectl(&["delete", "kms", "-A", "--field-selector=metadata.name=elsewhere"]).output_text();
    kubectl(&["delete", "namespace", "barred", "--wait=false"]).output_text();
}

fn an_unreadable_resource_says_so_and_stops_no_other(lab: &Lab) {
    let [good, bad] = ["good", "bad"].map(|name| lab.apply_cluster(name, &[NO_PODS]));
    bad.wait_condition("Ready", "Serving");
    let uri = text(&bad.resource()["status"]["clientUri"]);
    // The API server takes it, and a JSON parser with the usual limit fails on any list that holds it.
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    let patch = json!({"spec": {"podTemplate": deep}}).to_string();
    kubectl(&["patch", "kms", "bad", "--type=merge", "-p", &patch]).output_text();
    assert!(serde_json::from_str::<Value>(&kubectl(&["get", "kms", "-o", "json"]).output_text()).is_err());

    let field =
        |path: &str| kubectl(&["get", "kms", "bad", &format!("-o=jsonpath={{{path}}}")]).output_text();
    wait::until("its status says so", || {
        field(".status.conditions[?(@.type=='Ready')].reason") == "Unreadable"
    });
    assert!(field(".status.conditions[?(@.type=='Stalled')].message").contains("spec.podTemplate"));
    assert_eq!(field(".status.clientUri"), uri, "the rest of status stays");
    wait::until("one Event says so", || bad.events("Unreadable").len() == 1);

    // A new operator meets it in its first list.
    in_operator_namespace(&["delete", "pods", "--all"]);
    let [operator] = Operator::pods();
    assert_reconciled(&good);
    wait::until("its metrics say so", || {
        operator.get("metrics").contains(r#"reason="Unreadable",status="True",type="Stalled"} 1"#)
    });
    bad.edit("podTemplate: null");
    bad.wait_condition("Ready", "Serving");
}

fn clusters_serve_through_uninstall_and_an_upgrade_from_the_released_chart(lab: &Lab) {
    let cluster = lab.cluster("kept", &[LATER_RANGER, "replicas: 1"]);
    let (data_key, pods) = (cluster.kms().seed("zone"), cluster.pod_names());
    let crd_is_current = || {
        let crd = kubectl::get(&["crd", "kmsclusters.kms-operator.dev"]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["paused"]
            .is_object()
    };
    let strategy =
        || in_operator_namespace(&["get", "deployment/kms-operator", "-o=jsonpath={.spec.strategy.type}"]);
    let _release = Release;

    helm(&["uninstall", "kms-operator"]).output_text();
    Operator::pods::<0>();
    assert!(crd_is_current() && !cluster.resource().is_null());
    cluster.kms().assert_decrypts(&data_key);
    // Its Role may have gone before the operator could release it.
    in_operator_namespace(&["delete", "lease", "kms-operator"]);

    // This operator, with the released flags and RBAC.
    let images = format!("--set=image.tag={0},sidecarImage.tag={0}", env!("CARGO_PKG_VERSION"));
    helm(&["install", "kms-operator", RELEASED_CHART, "--set=monitoring.enabled=false", &images])
        .output_text();
    assert!(!crd_is_current());
    assert_reconciled(&cluster);
    cluster.wait_condition("DisruptionBudget", "Forbidden");
    cluster.wait_condition("Ready", "Serving");

    let outside = path("packaged");
    let output = helm(&["package", CHART, "--destination"]).arg(&outside).output_text();
    let package = output.trim().rsplit('/').next().unwrap();
    assert!(!outside.starts_with(repository()));
    let upgrade_to_package =
        || helm(&["upgrade", "kms-operator", package, "--reuse-values"]).current_dir(&outside).output_text();
    let notes = upgrade_to_package();
    assert!(notes.contains("every namespace") && notes.contains("monitoring.enabled is false"), "{notes}");
    assert!(crd_is_current());
    assert_eq!(strategy(), "Recreate", "the released operator takes no Lease, so it has to go first");
    wait::until("a new operator leads", || !Operator::lease_holder().is_empty());
    upgrade_to_package();
    assert_eq!(strategy(), "RollingUpdate");
    assert_reconciled(&cluster);
    cluster.wait_ready();
    assert_eq!(cluster.pod_names(), pods);
    cluster.kms().assert_decrypts(&data_key);
}

fn values_are_checked_and_released_ones_still_render(_: &Lab) {
    let render = |values: &str| {
        let rendered =
            helm(&["template", "kms-operator", CHART, "-f"]).arg(write("values.yaml", values)).attempt("")?;
        Ok::<_, String>(yaml_documents(&rendered))
    };
    let object = |values: &str, kind: &str| {
        render(values).unwrap().into_iter().find(|object| object["kind"] == kind).unwrap_or_default()
    };
    render(&helm(&["show", "values", RELEASED_CHART]).output_text()).unwrap();
    for (values, field) in [
        ("replica: 2", "replica"),
        ("namespaces: ['a,b']", "namespaces"),
        ("image: {digest: latest}", "digest"),
        ("monitoring: {enabled: maybe}", "enabled"),
    ] {
        assert!(render(values).unwrap_err().contains(field), "{values}");
    }

    let digest = format!("sha256:{}", "0".repeat(64));
    let values = format!(
        "{{global: {{any: 1}}, monitoring: {{enabled: true}}, tolerations: null, priorityClassName: high,
           image: {{tag: 20260101}}, sidecarImage: {{tag: 1.5, digest: '{digest}'}},
           podLabels: {{app.kubernetes.io/name: other, team: 7}}, podAnnotations: {{scrape: true}},
           topologySpreadConstraints: [{{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}}]}}"
    );
    let deployment = object(&values, "Deployment");
    kubectl(&["apply", "--dry-run=server", "-f", "-"]).attempt(&deployment.to_string()).unwrap();
    for (pointer, expected) in [
        ("/spec/containers/0/image", "localhost/kms-operator:20260101"),
        ("/spec/containers/0/args/1", &format!("--sidecar-image=localhost/kms-sidecar:1.5@{digest}")),
        ("/spec/priorityClassName", "high"),
        (
            "/spec/topologySpreadConstraints/0/labelSelector/matchLabels/app.kubernetes.io~1name",
            "kms-operator",
        ),
        ("/metadata/labels/app.kubernetes.io~1name", "kms-operator"),
        ("/metadata/labels/team", "7"),
        ("/metadata/annotations/scrape", "true"),
    ] {
        assert_eq!(deployment["spec"]["template"].pointer(pointer), Some(&json!(expected)), "{pointer}");
    }
    let selected =
        std::fs::read_to_string(repository().join("examples/platforms/kube-prometheus-stack.yaml")).unwrap();
    for kind in ["PrometheusRule", "PodMonitor"] {
        assert!(object("{}", kind).is_null());
        assert_eq!(object(&selected, kind)["metadata"]["labels"]["release"], "monitoring");
    }
    let warns = |value: &str| {
        let notes = helm(&["install", "notes", CHART, "--dry-run=client", "--set", value]).output_text();
        notes.contains("will load none of these alerts")
    };
    assert!(warns("monitoring.enabled=true") && !warns("monitoring.prometheusRelease=monitoring"));
    assert!(object("crds: {install: false}", "CustomResourceDefinition").is_null());
    let unkept = object("crds: {keep: false}", "CustomResourceDefinition");
    assert!(unkept.is_object() && unkept["metadata"]["annotations"].is_null());
}
