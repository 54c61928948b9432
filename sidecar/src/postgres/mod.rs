//! What the relay knows of PostgreSQL's protocol. Payloads are never logged.

mod conversation;
mod frame;
mod write_gate;

pub use self::{conversation::Conversation, write_gate::WriteGate};
