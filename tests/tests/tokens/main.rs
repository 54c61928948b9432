//! The token manager against a real ZooKeeper on loopback. Needs the lab's tools, but not root.

mod harness;

mod basics;
mod bursts;
mod clocks;
mod deleted_nodes;
mod histories;
#[cfg(feature = "gssapi")]
mod kerberos;
mod keys;
mod large_store;
mod ordering;
mod outages;
mod slowness;
mod stock_manager;
