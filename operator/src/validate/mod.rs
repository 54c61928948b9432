//! Turns a spec into a `ValidatedCluster`, or names the field that is wrong and its fix.

mod access;
mod acls;
mod authorization;
mod exposure;
mod stores;

use std::time::Duration;

use k8s_openapi::{api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kms_common::{
    config::{self, DEFAULT_WRITE_TIMEOUT, Endpoint, HoldLimits},
    dump::{FROZEN_LOCK, LockLabel},
    report::{KEY_TABLE_LOCK, KEY_WRITE_LOCK, TOKEN_LOCKS},
};
use kube::{Resource as _, ResourceExt as _};

use crate::{
    api::{Action, DurationText, KmsCluster, KmsClusterSpec, Network, RESTART_ANNOTATION, Slo},
    overrides,
};

/// Leaves room for the suffixes of pod names, which are also host names.
const MAX_NAME_CHARS: usize = 45;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

pub fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Invalid {
    Invalid { field: field.into(), problem: problem.into() }
}

#[derive(Clone, Debug)]
pub struct ValidatedCluster {
    pub name: String,
    pub namespace: String,
    pub owner: OwnerReference,
    pub spec: KmsClusterSpec,
    pub postgres: Vec<Endpoint>,
    pub zookeeper: Vec<Endpoint>,
    pub network: config::Network,
    pub write_timeout: Duration,
    pub token_times: access::TokenTimes,
    pub policy: Policy,
    pub policy_poll: Duration,
    pub deregistration_delay: Duration,
    pub drain_patience: Duration,
    pub pod_override: PodTemplateSpec,
    /// The value of `RESTART_ANNOTATION`.
    pub restart: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub limits: HoldLimits,
    pub action: Action,
    pub paused_by: Option<String>,
    pub budget: usize,
    pub window: Duration,
}

pub fn validate(cluster: &KmsCluster) -> Result<ValidatedCluster, Invalid> {
    let (name, spec) = (cluster.name_any(), &cluster.spec);
    if name.len() > MAX_NAME_CHARS
        || name.contains('.')
        || !name.starts_with(|c: char| c.is_ascii_lowercase())
    {
        let rule = format!(
            "it names a Service, so start it with a letter, and use no dot and at most {MAX_NAME_CHARS} characters"
        );
        return Err(invalid("metadata.name", rule));
    }
    secret_name("spec.masterKeySecret", &spec.master_key_secret)?;
    stores::validate(spec)?;
    acls::validate(spec)?;
    let mut dialled_directly = authorization::validate(spec)?;
    let poll = spec.ranger_admin.as_ref().and_then(|admin| admin.poll_interval.as_ref());
    let patience = spec.disruption_budget.as_ref().and_then(|budget| budget.patience.as_ref());
    let zookeeper_hosts = spec.zookeeper.as_ref().map_or(&[][..], |zookeeper| &zookeeper.hosts);
    let validated = ValidatedCluster {
        namespace: cluster.namespace().unwrap_or_default(),
        owner: cluster.controller_owner_ref(&()).ok_or_else(|| invalid("metadata.uid", "it is missing"))?,
        postgres: endpoints("spec.postgres.hosts", &spec.postgres.hosts)?,
        zookeeper: endpoints("spec.zookeeper.hosts", zookeeper_hosts)?,
        network: network(&spec.network)?,
        token_times: access::validate(spec)?,
        write_timeout: seconds(
            "spec.postgres.writeTimeout",
            spec.postgres.write_timeout.as_ref(),
            DEFAULT_WRITE_TIMEOUT,
        )?,
        policy: policy(&spec.slo)?,
        policy_poll: seconds("spec.rangerAdmin.pollInterval", poll, Duration::from_secs(30))?,
        deregistration_delay: exposure::validate(spec)?,
        drain_patience: seconds("spec.disruptionBudget.patience", patience, Duration::from_mins(10))?,
        pod_override: overrides::pod_template::parse(spec.pod_template.as_ref())?,
        restart: cluster.annotations().get(RESTART_ANNOTATION).cloned(),
        spec: spec.clone(),
        name,
    };
    let kdcs = spec.kerberos.iter().flat_map(|kerberos| &kerberos.kdcs);
    dialled_directly.extend(kdcs.filter_map(|kdc| Some(kdc.rsplit_once(':')?.0.to_owned())));
    crate::build::zookeeper_names::check(
        &validated,
        &dialled_directly.iter().map(String::as_str).collect::<Vec<_>>(),
    )?;
    crate::build::postgres_access::check(&validated)?;
    overrides::check(&validated)?;
    Ok(validated)
}

pub(crate) fn require(holds: bool, field: impl Into<String>, rule: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(invalid(field, rule)) }
}

/// Safe in XML, in `krb5.conf`, in a list of Hadoop's and on a command line.
fn is_word(text: &str, also: &str) -> bool {
    !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c) || also.contains(c))
}

/// Whether XML can hold it.
pub(crate) fn is_text(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && !"\n\r\t".contains(c) || "\u{fffe}\u{ffff}".contains(c))
}

pub fn secret_name(field: &str, name: &str) -> Result<(), Invalid> {
    object_name("Secret", field, name)
}

fn object_name(kind: &str, field: &str, name: &str) -> Result<(), Invalid> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= 253 && name.chars().all(allowed)
    {
        Ok(())
    } else {
        Err(invalid(field, format!("give the name of a {kind} in this namespace")))
    }
}

pub fn endpoints(field: &str, hosts: &[String]) -> Result<Vec<Endpoint>, Invalid> {
    let parse = |(index, host): (usize, &String)| {
        let field = format!("{field}[{index}]");
        if hosts[..index].contains(host) {
            return Err(invalid(field, "it is listed twice; remove one"));
        }
        host.parse().map_err(|error: config::BadEndpoint| invalid(field, error.to_string()))
    };
    hosts.iter().enumerate().map(parse).collect()
}

fn duration(field: &str, text: Option<&DurationText>, default: Duration) -> Result<Duration, Invalid> {
    let Some(DurationText(text)) = text else { return Ok(default) };
    humantime::parse_duration(text)
        .map_err(|_| invalid(field, format!("{text:?} is not a duration; write it like 30s")))
}

pub fn seconds(field: &str, text: Option<&DurationText>, default: Duration) -> Result<Duration, Invalid> {
    let duration = duration(field, text, default)?;
    let in_range = (Duration::from_secs(1)..=Duration::from_hours(24 * 30)).contains(&duration);
    if in_range { Ok(duration) } else { Err(invalid(field, "must be from 1s to 720h")) }
}

fn network(spec: &Network) -> Result<config::Network, Invalid> {
    let default = config::Network::DEFAULT;
    let time =
        |field, text: &Option<_>, default| duration(&format!("spec.network.{field}"), text.as_ref(), default);
    let count =
        |count: Option<i32>, default| count.map_or(default, |count| count.try_into().unwrap_or(u32::MAX));
    let network = config::Network {
        keepalive_idle: time("keepalive.idle", &spec.keepalive.idle, default.keepalive_idle)?,
        keepalive_interval: time("keepalive.interval", &spec.keepalive.interval, default.keepalive_interval)?,
        keepalive_count: count(spec.keepalive.count, default.keepalive_count),
        user_timeout: time("userTimeout", &spec.user_timeout, default.user_timeout)?,
        connect_timeout: time("connect.timeout", &spec.connect.timeout, default.connect_timeout)?,
        connect_retries: count(spec.connect.retries, default.connect_retries),
    };
    network.check().map_err(|bad| invalid(format!("spec.network.{}", bad.setting), bad.rule))?;
    Ok(network)
}

fn policy(slo: &Slo) -> Result<Policy, Invalid> {
    let default = seconds("spec.slo.lockHold", slo.lock_hold.as_ref(), Duration::from_secs(10))?;
    let known = [
        &[KEY_WRITE_LOCK, KEY_TABLE_LOCK, FROZEN_LOCK][..],
        &TOKEN_LOCKS,
        &LockLabel::ALL.map(LockLabel::label),
    ]
    .concat();
    let limit = |(lock, text): (&String, &DurationText)| {
        if !known.contains(&lock.as_str()) {
            return Err(invalid(
                "spec.slo.locks",
                format!("{lock:?} is not a lock; use one of {}", known.join(", ")),
            ));
        }
        Ok((lock.clone(), seconds(&format!("spec.slo.locks.{lock}"), Some(text), default)?.as_secs_f64()))
    };
    Ok(Policy {
        limits: HoldLimits {
            default: default.as_secs_f64(),
            locks: slo.locks.iter().map(limit).collect::<Result<_, _>>()?,
        },
        action: slo.action,
        paused_by: slo.paused_by.clone().filter(|who| !who.is_empty()),
        budget: slo.budget.restarts.map_or(3, |restarts| restarts.try_into().unwrap_or(0)),
        window: seconds("spec.slo.budget.window", slo.budget.window.as_ref(), Duration::from_hours(1))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::cluster;

    #[test]
    fn a_bad_spec_names_its_field() {
        for (change, field) in [
            ("postgres: {hosts: [db]}", "spec.postgres.hosts[0]"),
            ("zookeeper: {hosts: ['zk:1', 'zk:1']}", "spec.zookeeper.hosts[1]"),
            ("masterKeySecret: other/secret", "spec.masterKeySecret"),
            ("network: {keepalive: {idle: 2m}}", "spec.network.userTimeout"),
            ("network: {keepalive: {idle: 1500ms}}", "spec.network.keepalive.idle"),
            ("slo: {lockHold: 99999999999999999999h}", "spec.slo.lockHold"),
            ("slo: {locks: {keywrite: 5s}}", "spec.slo.locks"),
            ("acls: {defaultKey: {read: ['alice admins']}}", "spec.acls.defaultKey.read"),
            ("acls: {keys: {k: {management: ['${env.KMS_DB_PASSWORD}']}}}", "spec.acls.keys.k.management"),
            ("acls: {blacklist: {getKeys: ['*']}}", "spec.acls.blacklist.getKeys"),
            ("acls: {blacklist: {decryptEek: ['group:ops']}}", "spec.acls.blacklist.decryptEek"),
            ("flavor: Hadoop", "spec.postgres"),
            ("{flavor: Hadoop, postgres: null, replicas: 2}", "spec.replicas"),
            ("service: {hostnames: ['kms;evil']}", "spec.service.hostnames[0]"),
            ("rangerAdmin: {urls: ['https://a:b@ranger'], service: kms}", "spec.rangerAdmin.urls[0]"),
            (
                "{rangerAdmin: {urls: ['http://ranger'], service: kms}, acls: {operations: {get: []}}}",
                "spec.acls",
            ),
            ("groups: {users: {alice: ['a;root=b']}}", "spec.groups.users.alice"),
            ("groups: {ldap: {urls: ['ldap://d'], base: '${env.KMS_DB_PASSWORD}'}}", "spec.groups.ldap.base"),
            ("{audit: {claimName: a}, tokens: {mode: Jvm}}", "spec.audit.claimName"),
        ] {
            assert_eq!(validate(&cluster(change)).unwrap_err().field, field, "{change}");
        }
    }

    #[test]
    fn a_lock_without_an_override_has_the_default_limit() {
        let limits = validate(&cluster("slo: {locks: {token: 1m}}")).unwrap().policy.limits;
        assert_eq!(
            [limits.of("token"), limits.of("key_write")].map(Duration::from_secs_f64),
            [60, 10].map(Duration::from_secs)
        );
    }
}
