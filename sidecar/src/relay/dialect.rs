//! What a session needs to know of the protocol that it carries.

/// Bytes waiting to be written.
#[derive(Default)]
pub struct Outbox {
    pub to_server: Vec<u8>,
    pub to_client: Vec<u8>,
}

/// Why the relay ends a session of its own accord. It never quotes the payload.
pub type Refusal = &'static str;

pub trait Dialect: Send {
    fn client_sent(&mut self, bytes: &[u8], outbox: &mut Outbox) -> Result<(), Refusal>;

    fn server_sent(&mut self, bytes: &[u8], outbox: &mut Outbox) -> Result<(), Refusal>;

    fn awaits_reply(&self) -> bool;

    /// Queues a request that the client will not notice, if one is safe now.
    fn ping(&mut self, _outbox: &mut Outbox) -> bool {
        false
    }

    /// Whether a healthy server replies at once, so that a long wait is the server's trouble.
    fn replies_are_prompt(&self) -> bool {
        false
    }

    /// Whether this is one of the JVM's database sessions, whose writes need a permit.
    fn is_gated(&self) -> bool {
        false
    }

    fn is_writing(&self) -> bool {
        false
    }

    fn server_keepalive(&self) -> Option<bool> {
        None
    }
}
