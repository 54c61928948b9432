//! What the relay knows of ZooKeeper: its client pings every few seconds, and a healthy server
//! answers everything at once. That holds under SASL and TLS too, so no byte is interpreted.

use crate::relay::dialect::{Dialect, Outbox, Refusal};

#[derive(Default)]
pub struct Exchange {
    client_spoke_last: bool,
}

impl Dialect for Exchange {
    fn client_sent(&mut self, bytes: &[u8], outbox: &mut Outbox) -> Result<(), Refusal> {
        self.client_spoke_last = true;
        outbox.to_server.extend_from_slice(bytes);
        Ok(())
    }

    fn server_sent(&mut self, bytes: &[u8], outbox: &mut Outbox) -> Result<(), Refusal> {
        self.client_spoke_last = false;
        outbox.to_client.extend_from_slice(bytes);
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        self.client_spoke_last
    }

    fn replies_are_prompt(&self) -> bool {
        true
    }
}
