//! Builds the objects that a cluster should have. Pure: no client and no clock.

mod access_files;
mod access_pod;
mod acls;
mod authorization;
mod budget;
mod config_maps;
mod containers;
pub(crate) mod cookie_ring;
mod deployment;
mod keystore;
mod network_policy;
mod pod_edits;
pub mod postgres_access;
mod service;
mod site_files;
pub mod zookeeper_names;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

pub use self::{
    access_files::KEYTAB_KEY,
    access_pod::TLS_KEYS,
    budget::disruption_budget,
    config_maps::{configuration, evidence, state},
    containers::{FRONT_CONTAINER, KMS_CONTAINER, PREPARE_CONTAINER},
    deployment::deployment,
    keystore::{keystore_claim, keystore_claim_name},
    network_policy::network_policy,
    service::{client_properties, client_uri, dialled_uri, service},
};
pub(crate) use self::{
    authorization::{AUDIT_VOLUME, TRUST_STORE_KEY},
    containers::OWN_CONTAINERS,
    deployment::{SECRETS_ANNOTATION, own_pod},
    keystore::{KEYSTORE_VOLUME, ONE_POD},
    pod_edits::{container_mut, containers_of},
    site_files::own as own_site_files,
};
use crate::validate::ValidatedCluster;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by=kms-operator";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub const COOKIE_SECRET_KEY: &str = "cookie-secret";

/// The relay listens for a cluster's n-th server on these ports plus n.
const FIRST_POSTGRES_PORT: usize = 15_432;
const FIRST_ZOOKEEPER_PORT: usize = 12_181;

pub fn selector(cluster: &str) -> String {
    format!("{MANAGED_BY},{INSTANCE_LABEL}={cluster}")
}

pub fn cookie_secret_name(cluster: &ValidatedCluster) -> String {
    format!("{}-cookie", cluster.name)
}

fn pod_selector(cluster: &ValidatedCluster) -> LabelSelector {
    LabelSelector { match_labels: Some(labels(cluster)), match_expressions: None }
}

pub(crate) fn labels(cluster: &ValidatedCluster) -> BTreeMap<String, String> {
    strings([
        ("app.kubernetes.io/name", "kms"),
        ("app.kubernetes.io/managed-by", "kms-operator"),
        (INSTANCE_LABEL, &cluster.name),
    ])
}

pub fn metadata(cluster: &ValidatedCluster, name: String, component: &str) -> ObjectMeta {
    let mut labels = labels(cluster);
    labels.insert(COMPONENT_LABEL.to_owned(), component.to_owned());
    ObjectMeta {
        name: Some(name),
        namespace: Some(cluster.namespace.clone()),
        labels: Some(labels),
        owner_references: Some(vec![cluster.owner.clone()]),
        ..Default::default()
    }
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn relay_addresses(first_port: usize, servers: usize) -> Vec<String> {
    (first_port..first_port + servers).map(|port| format!("127.0.0.1:{port}")).collect()
}
