//! The processes that run beside a KMS: the relay (`kms-sidecar`) and the front (`kms-token-manager`).

pub mod locks;
pub mod metrics;
