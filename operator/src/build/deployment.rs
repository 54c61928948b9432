//! The Deployment and its pod template.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            ConfigMapVolumeSource, PodSecurityContext, PodSpec, PodTemplateSpec, SeccompProfile, Sysctl,
            TopologySpreadConstraint, Volume,
        },
    },
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};
use kube::ResourceExt as _;

use super::{
    access_pod, authorization,
    config_maps::{configuration, state_name},
    containers::{self, KMS_CONTAINER, USER_ID},
    cookie_ring, cookie_secret_name, keystore, labels, metadata,
    pod_edits::{add_java_option, scratch_volume, secret_volume},
    pod_selector, postgres_access, strings, zookeeper_names,
};
use crate::{
    api::{Flavor, RESTART_ANNOTATION},
    overrides::pod_template,
    validate::ValidatedCluster,
};

pub const SECRETS_ANNOTATION: &str = "kms-operator.dev/secrets";
/// Kubernetes' default, which covers the front's drain and the requests in flight.
const GRACE_SECONDS: u64 = 30;

/// A change to `secrets_digest` rolls the pods. `spec.sidecarImage` overrides `sidecar_image`.
pub fn deployment(cluster: &ValidatedCluster, sidecar_image: &str, secrets_digest: &str) -> Deployment {
    let mut annotations = strings([
        ("kubectl.kubernetes.io/default-container", KMS_CONTAINER),
        (SECRETS_ANNOTATION, secrets_digest),
        ("kms-operator.dev/master-key", cluster.spec.master_key_fingerprint.as_deref().unwrap_or("pinned")),
    ]);
    annotations.extend(cluster.restart.clone().map(|value| (RESTART_ANNOTATION.to_owned(), value)));
    let mut template = PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: Some(labels(cluster)),
            annotations: Some(annotations),
            ..Default::default()
        }),
        spec: Some(own_pod(cluster, cluster.spec.sidecar_image.as_deref().unwrap_or(sidecar_image))),
    };
    pod_template::merge(&mut template, cluster.pod_override.clone());
    Deployment {
        metadata: metadata(cluster, cluster.name.clone(), "server"),
        spec: Some(DeploymentSpec {
            replicas: Some(cluster.spec.replicas),
            selector: pod_selector(cluster),
            strategy: Some(strategy(cluster.spec.flavor)),
            // To go back, edit the KmsCluster: an old ReplicaSet's configuration is deleted.
            revision_history_limit: Some(0),
            template,
            ..Default::default()
        }),
        status: None,
    }
}

fn strategy(flavor: Flavor) -> DeploymentStrategy {
    // No old pod goes before a new one is ready, so a bad edit stops with the old pods serving.
    let one_extra = RollingUpdateDeployment {
        max_surge: Some(IntOrString::Int(1)),
        max_unavailable: Some(IntOrString::Int(0)),
    };
    let (kind, rolling_update) = match flavor {
        Flavor::Ranger => ("RollingUpdate", Some(one_extra)),
        Flavor::Hadoop => ("Recreate", None),
    };
    DeploymentStrategy { type_: Some(kind.to_owned()), rolling_update }
}

/// Before `spec.podTemplate` is merged in.
pub fn own_pod(cluster: &ValidatedCluster, sidecar_image: &str) -> PodSpec {
    let prepare =
        (cluster.spec.flavor == Flavor::Ranger).then(|| containers::prepare_database(cluster, sidecar_image));
    let mut pod = PodSpec {
        // Started in this order, and stopped in the reverse.
        init_containers: Some(
            [containers::sidecar(cluster, sidecar_image)]
                .into_iter()
                .chain(prepare)
                .chain([containers::kms(cluster)])
                .collect(),
        ),
        containers: vec![containers::token_manager(cluster, sidecar_image)],
        volumes: Some([volumes(cluster), postgres_access::volumes(cluster)].concat()),
        host_aliases: zookeeper_names::host_aliases(cluster),
        security_context: Some(security_context(cluster)),
        image_pull_secrets: Some(cluster.spec.image_pull_secrets.clone())
            .filter(|secrets| !secrets.is_empty()),
        automount_service_account_token: Some(false),
        // A Service's variables could override the KMS's settings.
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(
            (GRACE_SECONDS + cluster.deregistration_delay.as_secs()).cast_signed(),
        ),
        topology_spread_constraints: Some(vec![TopologySpreadConstraint {
            topology_key: "kubernetes.io/hostname".to_owned(),
            max_skew: 1,
            when_unsatisfiable: "ScheduleAnyway".to_owned(),
            label_selector: Some(pod_selector(cluster)),
            // Counting the old pods too, a rollout could leave all the new ones on one node.
            match_label_keys: Some(vec!["pod-template-hash".to_owned()]),
            ..Default::default()
        }]),
        ..Default::default()
    };
    for adjust in [cookie_ring::accept_all, keystore::adjust, authorization::adjust, access_pod::adjust] {
        adjust(cluster, &mut pod);
    }
    // Last, so that they win.
    for option in &cluster.spec.jvm_options {
        add_java_option(&mut pod, option);
    }
    pod
}

fn security_context(cluster: &ValidatedCluster) -> PodSecurityContext {
    let network = &cluster.network;
    // For the sockets that the sidecar does not own. These three are allowed under `restricted`.
    let sysctls = [
        ("time", network.keepalive_idle.as_secs()),
        ("intvl", network.keepalive_interval.as_secs()),
        ("probes", network.keepalive_count.into()),
    ]
    .map(|(name, value)| Sysctl { name: format!("net.ipv4.tcp_keepalive_{name}"), value: value.to_string() });
    PodSecurityContext {
        run_as_non_root: Some(true),
        // The JVM lets only its own uid and gid attach.
        run_as_user: Some(USER_ID),
        run_as_group: Some(USER_ID),
        fs_group: Some(USER_ID),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
        sysctls: Some(sysctls.into()),
        ..Default::default()
    }
}

fn volumes(cluster: &ValidatedCluster) -> Vec<Volume> {
    let named = |name: &str| Volume { name: name.to_owned(), ..Default::default() };
    let config_map = |name| Some(ConfigMapVolumeSource { name, ..Default::default() });
    vec![
        Volume { config_map: config_map(configuration(cluster).name_any()), ..named("conf") },
        Volume { config_map: config_map(state_name(cluster)), ..named("state") },
        secret_volume(cookie_ring::OWN_VOLUME, &cookie_secret_name(cluster)),
        scratch_volume("tmp"),
        scratch_volume("control"),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::validated;

    fn template(change: &str) -> PodTemplateSpec {
        deployment(&validated(change), "sidecar", "digest").spec.unwrap().template
    }

    #[test]
    fn only_what_a_pod_reads_at_start_rolls_it() {
        for change in ["replicas: 5", "slo: {lockHold: 1m, action: Restart, pausedBy: me}"] {
            assert_eq!(template(change), template("{}"), "{change}");
        }
        for change in
            ["acls: {defaultKey: {read: [a]}}", "network: {userTimeout: 2m}", "postgres: {guard: false}"]
        {
            assert_ne!(template(change), template("{}"), "{change}");
        }
    }

    #[test]
    fn each_socket_and_password_reaches_only_the_containers_that_need_it() {
        let holders = |change, needle: &str| {
            let pod = template(change).spec.unwrap();
            let all = pod.init_containers.unwrap().into_iter().chain(pod.containers);
            let has = |c: &_| serde_json::to_string(c).unwrap().contains(needle);
            all.filter(has).map(|container| container.name).collect::<Vec<_>>()
        };
        assert_eq!(
            holders("{}", r#""name":"control""#),
            ["kms-sidecar", "prepare-database", "kms-token-manager"]
        );
        assert_eq!(holders("{}", r#""name":"tmp""#), ["kms-sidecar", "kms"]);
        assert_eq!(holders("slo: {threadDumps: false}", r#""name":"tmp""#), ["kms"]);
        assert_eq!(holders("{}", "MASTER_KEY_PASSWORD"), ["prepare-database", "kms"]);
        let secure = "{tls: {secret: a}, kerberos: {keytabSecret: b, realm: R}}";
        assert_eq!(holders(secure, r#""name":"tls""#), ["kms-token-manager"]);
        assert_eq!(holders(secure, r#""name":"keytab""#), ["kms"]);
        assert_eq!(holders("tokens: {mode: Jvm}", "--control-socket"), [""; 0]);
    }
}
