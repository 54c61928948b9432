//! The processes that run beside a KMS: the relay (`kms-sidecar`) and the front (`kms-token-manager`).

pub mod admin;
pub mod control;
pub mod front;
pub mod identity;
pub mod jvm;
pub mod keys;
pub mod locks;
pub mod metrics;
pub mod postgres;
pub mod process;
pub mod relay;
pub mod start_up;
pub mod tokens;
pub mod zookeeper;
