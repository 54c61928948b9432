//! What Kerberos, TLS and `tokens.mode: Jvm` change in a pod.

use k8s_openapi::{
    api::core::v1::{
        Container, EnvVar, Lifecycle, LifecycleHandler, PodSpec, Probe, SecretVolumeSource, SleepAction,
        TCPSocketAction, Volume,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kms_common::config::{CONF_DIR, FRONT_PORT, RESERVED_USER};

use super::{
    access_files::{KEYTAB_DIR, KEYTAB_KEY, KRB5_CONF, SASL_KEYTAB_DIR},
    containers::{FRONT_CONTAINER, KMS_CONTAINER, mount, port, probe},
};
use crate::{api::TokenMode, validate::ValidatedCluster};

pub const TLS_KEYS: [&str; 2] = ["tls.crt", "tls.key"];
const TLS_DIR: &str = "/etc/kms/tls";

pub fn adjust(cluster: &ValidatedCluster, mut pod: PodSpec) -> PodSpec {
    let spec = &cluster.spec;
    for container in pod.init_containers.iter_mut().flatten().chain(&mut pod.containers) {
        match container.name.as_str() {
            KMS_CONTAINER => adjust_jvm(cluster, container),
            FRONT_CONTAINER => adjust_front(cluster, container),
            _ => {}
        }
    }
    let volumes = pod.volumes.get_or_insert_default();
    volumes.extend(spec.kerberos.iter().map(|kerberos| secret_volume("keytab", &kerberos.keytab_secret)));
    volumes.extend(spec.zookeeper_sasl().map(|sasl| secret_volume("sasl-keytab", &sasl.keytab_secret)));
    volumes.extend(spec.tls.iter().map(|tls| secret_volume("tls", &tls.secret)));
    if spec.tokens.mode == TokenMode::Jvm {
        leave_out_front(cluster, &mut pod);
    }
    pod
}

fn adjust_jvm(cluster: &ValidatedCluster, jvm: &mut Container) {
    if cluster.spec.kerberos.is_none() {
        return;
    }
    jvm.volume_mounts.get_or_insert_default().push(mount("keytab", KEYTAB_DIR));
    let mut options = vec![format!(" -Djava.security.krb5.conf={CONF_DIR}/{KRB5_CONF}")];
    if let Some(sasl) = cluster.spec.zookeeper_sasl().filter(|_| cluster.spec.tokens.mode == TokenMode::Jvm) {
        jvm.volume_mounts.get_or_insert_default().push(mount("sasl-keytab", SASL_KEYTAB_DIR));
        // Hadoop has no setting of its own for this before 3.4.
        options.push(format!(" -Dzookeeper.server.principal={}", sasl.server_principal));
    }
    if let Some(variable) = jvm.env.iter_mut().flatten().find(|variable| variable.name == "JAVA_OPTS") {
        variable.value.get_or_insert_default().extend(options);
    }
}

fn adjust_front(cluster: &ValidatedCluster, front: &mut Container) {
    let spec = &cluster.spec;
    let (env, mounts) = (front.env.get_or_insert_default(), front.volume_mounts.get_or_insert_default());
    let mut set =
        |name: &str, value| env.push(EnvVar { name: name.to_owned(), value: Some(value), value_from: None });
    if spec.kerberos.is_some() {
        set("KRB5_CONFIG", format!("{CONF_DIR}/{KRB5_CONF}"));
    }
    if spec.zookeeper_sasl().is_some() {
        set("KRB5_CLIENT_KTNAME", format!("{SASL_KEYTAB_DIR}/{KEYTAB_KEY}"));
        set("KRB5CCNAME", "MEMORY:kms".to_owned());
        mounts.push(mount("sasl-keytab", SASL_KEYTAB_DIR));
    }
    if spec.tls.is_some() {
        mounts.push(mount("tls", TLS_DIR));
        let [certificate, key] = TLS_KEYS;
        let flags =
            [format!("--tls-certificate={TLS_DIR}/{certificate}"), format!("--tls-key={TLS_DIR}/{key}")];
        front.command.get_or_insert_default().extend(flags);
    }
}

/// The JVM takes the front's place and port.
fn leave_out_front(cluster: &ValidatedCluster, pod: &mut PodSpec) {
    let others = pod.init_containers.get_or_insert_default();
    // With a control socket, the relay lets the JVM write only in a turn that a front grants.
    for command in others.iter_mut().flat_map(|container| &mut container.command) {
        command.retain(|word| !word.starts_with("--control-socket"));
    }
    let drain = LifecycleHandler { sleep: Some(SleepAction { seconds: 5 }), ..Default::default() };
    let serve = |jvm| Container {
        restart_policy: None,
        liveness_probe: None,
        ports: Some(vec![port("kms", FRONT_PORT)]),
        readiness_probe: Some(jvm_readiness(cluster)),
        lifecycle: Some(Lifecycle { pre_stop: Some(drain.clone()), ..Default::default() }),
        ..jvm
    };
    pod.containers = others.extract_if(.., |container| container.name == KMS_CONTAINER).map(serve).collect();
}

fn jvm_readiness(cluster: &ValidatedCluster) -> Probe {
    let answers = probe(&format!("/kms/v1/keys/metadata?user.name={RESERVED_USER}"), FRONT_PORT, 1, 3);
    if cluster.spec.kerberos.is_none() {
        return answers;
    }
    // The kubelet has no ticket, and would take the 401 for a failure.
    let listens = TCPSocketAction { port: IntOrString::Int(FRONT_PORT.into()), host: None };
    Probe { http_get: None, tcp_socket: Some(listens), ..answers }
}

fn secret_volume(name: &str, secret: &str) -> Volume {
    let source = SecretVolumeSource {
        secret_name: Some(secret.to_owned()),
        default_mode: Some(0o440),
        ..Default::default()
    };
    Volume { name: name.to_owned(), secret: Some(source), ..Default::default() }
}
