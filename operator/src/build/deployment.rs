//! The Deployment and its pod template.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            ConfigMapVolumeSource, EmptyDirVolumeSource, PodSecurityContext, PodSpec, PodTemplateSpec,
            SeccompProfile, SecretVolumeSource, Sysctl, TopologySpreadConstraint, Volume,
        },
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use kube::ResourceExt as _;

use super::{
    config_maps::{configuration, state_name},
    containers::{self, KMS_CONTAINER, USER_ID},
    cookie_secret_name, labels, metadata, postgres_access, strings, zookeeper_names,
};
use crate::validate::ValidatedCluster;

/// A change to `secrets_digest` rolls the pods.
pub fn deployment(cluster: &ValidatedCluster, sidecar_image: &str, secrets_digest: &str) -> Deployment {
    let selector = LabelSelector { match_labels: Some(labels(cluster)), match_expressions: None };
    let annotations = strings([
        ("kubectl.kubernetes.io/default-container", KMS_CONTAINER),
        ("kms-operator.dev/secrets", secrets_digest),
        ("kms-operator.dev/master-key", cluster.spec.master_key_fingerprint.as_deref().unwrap_or("pinned")),
    ]);
    let pod = PodSpec {
        // Started in this order, and stopped in the reverse.
        init_containers: Some(vec![
            containers::sidecar(cluster, sidecar_image),
            containers::prepare_database(cluster, sidecar_image),
            containers::kms(cluster),
        ]),
        containers: vec![containers::token_manager(cluster, sidecar_image)],
        volumes: Some([volumes(cluster), postgres_access::volumes(cluster)].concat()),
        host_aliases: zookeeper_names::host_aliases(cluster),
        security_context: Some(security_context(cluster)),
        image_pull_secrets: Some(cluster.spec.image_pull_secrets.clone())
            .filter(|secrets| !secrets.is_empty()),
        automount_service_account_token: Some(false),
        // A Service's variables could override the KMS's settings.
        enable_service_links: Some(false),
        topology_spread_constraints: Some(vec![TopologySpreadConstraint {
            topology_key: "kubernetes.io/hostname".to_owned(),
            max_skew: 1,
            when_unsatisfiable: "ScheduleAnyway".to_owned(),
            label_selector: Some(selector.clone()),
            ..Default::default()
        }]),
        ..Default::default()
    };
    // No old pod goes before a new one is ready, so a bad edit stops with the old pods serving.
    let one_extra = RollingUpdateDeployment {
        max_surge: Some(IntOrString::Int(1)),
        max_unavailable: Some(IntOrString::Int(0)),
    };
    let template =
        ObjectMeta { labels: Some(labels(cluster)), annotations: Some(annotations), ..Default::default() };
    Deployment {
        metadata: metadata(cluster, cluster.name.clone(), "server"),
        spec: Some(DeploymentSpec {
            replicas: Some(cluster.spec.replicas),
            selector,
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".to_owned()),
                rolling_update: Some(one_extra),
            }),
            // To go back, edit the KmsCluster: an old ReplicaSet's configuration is deleted.
            revision_history_limit: Some(0),
            template: PodTemplateSpec {
                metadata: Some(template),
                spec: Some(super::access_pod::adjust(cluster, pod)),
            },
            ..Default::default()
        }),
        status: None,
    }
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
    let cookie = SecretVolumeSource {
        secret_name: Some(cookie_secret_name(cluster)),
        default_mode: Some(0o440),
        ..Default::default()
    };
    vec![
        Volume { config_map: config_map(configuration(cluster).name_any()), ..named("conf") },
        Volume { config_map: config_map(state_name(cluster)), ..named("state") },
        Volume { secret: Some(cookie), ..named("secrets") },
        Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..named("tmp") },
        Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..named("control") },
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
