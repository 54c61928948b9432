//! The node, and what runs on it.

pub(crate) mod api;
mod archive;
pub mod images;
pub mod kubectl;
pub(crate) mod kubelet;
pub(crate) mod logs;
pub mod node;
pub mod operator;
pub mod pod;
pub mod prometheus;
pub mod second_node;
pub mod volume;

/// Where the clusters live, as in `examples/`.
pub const NAMESPACE: &str = "kms";
pub const OPERATOR_NAMESPACE: &str = "kms-operator";
