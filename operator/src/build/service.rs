//! The Service that clients call.

use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kms_common::config::FRONT_PORT;

use super::{labels, metadata};
use crate::validate::ValidatedCluster;

pub fn service(cluster: &ValidatedCluster) -> Service {
    let port = ServicePort {
        name: Some("kms".to_owned()),
        port: FRONT_PORT.into(),
        target_port: Some(IntOrString::Int(FRONT_PORT.into())),
        ..Default::default()
    };
    Service {
        metadata: metadata(cluster, cluster.name.clone(), "server"),
        spec: Some(ServiceSpec {
            selector: Some(labels(cluster)),
            ports: Some(vec![port]),
            ..Default::default()
        }),
        status: None,
    }
}

pub fn client_uri(cluster: &ValidatedCluster) -> String {
    let scheme = if cluster.spec.tls.is_some() { "https" } else { "http" };
    format!("kms://{scheme}@{}.{}.svc:{FRONT_PORT}/kms", cluster.name, cluster.namespace)
}
