//! What the operator and the pod's processes agree on. No tokio and no kube, so both can link it.

pub mod config;
pub mod dump;
pub mod hadoop_xml;
pub mod report;
