//! The operator for `KmsCluster` resources, and its kubectl plugin.

pub mod admin;
pub mod api;
mod apply;
mod assess;
pub mod build;
mod conditions;
pub mod controller;
mod cookies;
mod disruption;
mod events;
mod evidence;
mod incidents;
mod keystore;
pub mod leader;
mod names;
mod objects;
mod observe;
mod overrides;
pub mod plugin;
mod reconcile;
pub mod reference;
mod remediate;
mod revision;
mod secrets;
mod status;
#[cfg(test)]
mod test_support;
pub mod validate;
