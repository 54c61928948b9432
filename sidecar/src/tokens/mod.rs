//! Hadoop's delegation tokens, kept in ZooKeeper in Hadoop's own format.
//!
//! - Verifying a cached token reads a map and waits for nothing else.
//! - A token is called unknown or expired only after a `sync` and a read. Otherwise the answer is
//!   [`Error::CannotTell`].
//! - Nodes are created once and updated by version, so no write, however late it lands, restores a
//!   cancelled token or undoes a renewal.
//! - A write runs in a task of its own until its outcome is known, whether or not its caller waits.
//! - A master key is stored before it signs, and signs nothing that would outlive it.
//! - A token or key is deleted as expired only if this host's clock and ZooKeeper's both say so.
//! - A cancellation holds at once on the replica that made it, and on the others when their watch
//!   fires. One that is cut off honours its cache for at most [`Settings::max_staleness`].
//!
//! ZooKeeper must be 3.6 or later, for its recursive watch and its batched reads.

mod cache;
mod clock;
pub mod codec;
mod counters;
mod create_group;
mod error;
mod fixed_nodes;
#[cfg(feature = "gssapi")]
mod kerberos;
mod keys;
mod load;
mod lookup;
mod manager;
mod metrics;
mod parents;
mod peering;
mod rotation;
mod rules;
mod session;
mod settings;
mod shared;
mod store;
mod sweep;
mod timekeeping;
mod token_locks;
mod writable;
mod writes;

pub use clock::{Clock, system_clock};
pub use codec::{Identifier, Token};
pub use error::{Denied, Error, Invalid, Unavailable};
pub use keys::Algorithm;
pub use manager::{Canceller, Status, TokenManager};
pub use settings::{BadSetting, Sasl, Settings};
pub use writes::NewToken;
