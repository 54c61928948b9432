//! The `KmsCluster` resource. Comments on fields become the help that `kubectl explain` shows.

mod access;
mod acls;
mod network;
mod postgres_tls;
mod slo;
mod status;
mod stores;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LocalObjectReference, ResourceRequirements};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{access::*, acls::*, network::*, postgres_tls::*, slo::*, status::*, stores::*};

/// A duration with its unit, such as `500ms`, `30s` or `1h`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct DurationText(#[schemars(regex(pattern = r"^([0-9]+(ms|s|m|h))+$"), length(max = 32))] pub String);

/// A set of KMS replicas that share one database.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kms-operator.dev",
    version = "v1alpha1",
    kind = "KmsCluster",
    doc = "A set of KMS replicas that share one database.",
    namespaced,
    shortname = "kms",
    status = "KmsClusterStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name":"Serving","type":"integer","jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"SLO-Breached","type":"string","jsonPath":".status.conditions[?(@.type=='SloBreached')].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"URI","type":"string","priority":1,"jsonPath":".status.clientUri"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type=='Ready')].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct KmsClusterSpec {
    /// Which KMS the image holds.
    #[serde(default)]
    pub flavor: Flavor,
    /// A KMS image that meets the image contract.
    #[schemars(regex(pattern = r"^\S+$"))]
    pub image: String,
    /// Secrets for pulling the KMS and sidecar images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// The number of pods.
    #[serde(default = "two")]
    #[schemars(range(min = 0, max = 64))]
    pub replicas: i32,
    /// A Secret whose key `password` protects the master key. Without it no key can be recovered.
    pub master_key_secret: String,
    /// Accepts a database whose master key is not the one in `status.masterKeyFingerprint`.
    #[schemars(regex(pattern = r"^[0-9a-f]{32}$"))]
    pub master_key_fingerprint: Option<String>,
    /// Where the keys are stored.
    pub postgres: Postgres,
    /// Where replicas share delegation tokens. Without it a token works only on the pod that issued it.
    pub zookeeper: Option<ZooKeeper>,
    /// Who serves delegation tokens, and how long they last.
    #[serde(default)]
    pub tokens: Tokens,
    /// Authenticates clients. Without it a client is whoever it says it is.
    pub kerberos: Option<Kerberos>,
    /// Serves clients over TLS only.
    pub tls: Option<ClientTls>,
    /// Users who may act for others with `doAs`, by short name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub proxy_users: BTreeMap<String, ProxyUser>,
    /// Who may do what. By default nobody may use a key.
    #[serde(default)]
    pub acls: Acls,
    /// Settings of every connection to PostgreSQL and ZooKeeper.
    #[serde(default)]
    pub network: Network,
    /// How long a lock may be held, and what happens after that.
    #[serde(default)]
    pub slo: Slo,
    /// Resources of the KMS container. The heap takes 60% of the memory limit, which defaults to 1Gi.
    pub resources: Option<ResourceRequirements>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub enum Flavor {
    #[default]
    Ranger,
}

impl KmsClusterSpec {
    pub fn zookeeper_sasl(&self) -> Option<&ZooKeeperSasl> {
        self.zookeeper.as_ref()?.sasl.as_ref()
    }
}

fn two() -> i32 {
    2
}

/// The contents of `crds/kmsclusters.yaml`.
pub fn crd_yaml() -> serde_yaml::Result<String> {
    serde_yaml::to_string(&<KmsCluster as kube::CustomResourceExt>::crd())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_crds_are_current() {
        let generated = super::crd_yaml().unwrap();
        assert!(generated == include_str!("../../../crds/kmsclusters.yaml"), "run `make crds`");
        assert!(
            generated == include_str!("../../../charts/kms-operator/files/kmsclusters.yaml"),
            "run `make crds`"
        );
    }
}
