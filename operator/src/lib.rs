//! The operator for `KmsCluster` resources, and its kubectl plugin.

pub mod admin;
pub mod api;
mod apply;
mod assess;
pub mod build;
mod conditions;
pub mod controller;
mod events;
mod evidence;
mod incidents;
pub mod leader;
mod observe;
pub mod plugin;
mod reconcile;
pub mod reference;
mod remediate;
mod secrets;
mod status;
#[cfg(test)]
mod test_support;
pub mod validate;
mod validate_access;
