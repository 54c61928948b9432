//! Clients of a KMS, and the ledger of what they were given.

pub mod comparison;
pub mod concurrent;
pub mod crowd;
pub mod curl;
pub mod external_host;
pub mod hadoop;
pub mod hdfs;
pub mod http;
pub mod kms;
pub mod ledger;
mod line_client;
pub mod load_generator;
