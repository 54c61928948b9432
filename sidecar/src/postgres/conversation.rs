//! Follows one session closely enough to know when it is idle, and then speaks for itself: to tag
//! the session, to set the server's keepalives, and to ping.

use std::{collections::VecDeque, sync::Arc};

use kms_common::config::Network;

use super::{
    frame::{Framer, Piece, message, strings},
    write_gate::{Passage, WriteGate},
};
use crate::{
    control::OWN_APPLICATION_NAME,
    relay::dialect::{Dialect, Outbox, Refusal},
};

const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const TLS_HANDSHAKE: u8 = 0x16;
/// PostgreSQL's own limit.
const MAX_STARTUP_BYTES: usize = 10_000;

enum Phase {
    /// Gathering the first message, which has no type byte.
    Startup(Vec<u8>),
    AskedForEncryption,
    /// The client encrypts for itself.
    Opaque,
    Messages,
}

/// A request of ours, whose replies the client must not see.
#[derive(Clone, Copy, PartialEq)]
enum Aside {
    Tag,
    Keepalives,
    Ping,
}

pub struct Conversation {
    phase: Phase,
    gate: Option<Arc<WriteGate>>,
    client: Framer,
    server: Framer,
    state: State,
}

struct State {
    tag: String,
    network: Network,
    passage: Option<Passage>,
    /// ReadyForQuery messages owed to the client. A Sync ignored during COPY makes it too high,
    /// which only stops the pings.
    owed: u64,
    /// Outside a transaction, with nothing sent since. A Sync at any other time could commit.
    idle: bool,
    unsynced: bool,
    asides: VecDeque<Aside>,
    hiding_message: bool,
    /// The name that the client gave itself, until we have put our tag before it.
    untagged_name: Option<String>,
    server_keepalive: Option<bool>,
    server_ends_idle_sessions: Option<bool>,
}

impl Conversation {
    pub fn new(tag: String, network: Network, gate: Option<Arc<WriteGate>>) -> Self {
        let state = State {
            tag,
            network,
            passage: None,
            owed: 0,
            idle: false,
            unsynced: false,
            asides: VecDeque::new(),
            hiding_message: false,
            untagged_name: Some(String::new()),
            server_keepalive: None,
            server_ends_idle_sessions: None,
        };
        Self {
            phase: Phase::Startup(Vec::new()),
            gate,
            client: Framer::default(),
            server: Framer::default(),
            state,
        }
    }

    fn startup(&mut self, mut gathered: Vec<u8>, outbox: &mut Outbox) -> Result<(), Refusal> {
        if gathered.first() == Some(&TLS_HANDSHAKE) && self.gate.is_none() {
            self.phase = Phase::Opaque;
            return self.client_sent(&gathered, outbox);
        }
        let word = |at: usize| gathered.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
        let length = word(0).map_or(8, |length| length as usize);
        if !(8..=MAX_STARTUP_BYTES).contains(&length) {
            return Err("the client does not speak PostgreSQL's protocol");
        }
        let Some(code) = word(4).filter(|_| gathered.len() >= length) else {
            self.phase = Phase::Startup(gathered);
            return Ok(());
        };
        let later = gathered.split_off(length);
        match code {
            // The gate has to see statements.
            SSL_REQUEST | GSS_REQUEST if self.gate.is_some() => outbox.to_client.push(b'N'),
            SSL_REQUEST | GSS_REQUEST => {
                self.phase = Phase::AskedForEncryption;
                outbox.to_server.extend(gathered);
            }
            _ => {
                let fields: Vec<_> = strings(&gathered[8..]).collect();
                let ours =
                    fields.chunks(2).any(|f| f == [b"application_name", OWN_APPLICATION_NAME.as_bytes()]);
                if ours {
                    // Kept apart from the JVM's tag, so that ending its backends spares ours.
                    self.state.tag.insert_str(0, "own-");
                } else {
                    self.state.passage = self.gate.clone().map(Passage::new);
                }
                (self.phase, self.state.owed) = (Phase::Messages, 1);
                outbox.to_server.extend(gathered);
            }
        }
        if later.is_empty() {
            Ok(())
        } else if matches!(self.phase, Phase::Messages) {
            self.client_sent(&later, outbox)
        } else {
            Err("the client sent data before encryption was agreed")
        }
    }

    fn is_quiet(&self) -> bool {
        self.state.idle && self.state.asides.is_empty() && self.client.between_messages()
    }
}

impl Dialect for Conversation {
    fn client_sent(&mut self, bytes: &[u8], outbox: &mut Outbox) -> Result<(), Refusal> {
        match &mut self.phase {
            Phase::Startup(gathered) => {
                let gathered = [&std::mem::take(gathered), bytes].concat();
                self.startup(gathered, outbox)
            }
            Phase::AskedForEncryption | Phase::Opaque => {
                outbox.to_server.extend_from_slice(bytes);
                Ok(())
            }
            Phase::Messages => self.client.feed(bytes, |piece| self.state.client_piece(&piece, outbox)),
        }
    }

    fn server_sent(&mut self, bytes: &[u8], outbox: &mut Outbox) -> Result<(), Refusal> {
        if !matches!(self.phase, Phase::Messages) {
            if matches!(self.phase, Phase::AskedForEncryption) {
                self.phase = if bytes == b"N" { Phase::Startup(Vec::new()) } else { Phase::Opaque };
            }
            outbox.to_client.extend_from_slice(bytes);
            return Ok(());
        }
        self.server.feed(bytes, |piece| {
            self.state.server_piece(&piece, outbox);
            Ok(())
        })?;
        if self.is_quiet()
            && let Some(name) = self.state.untagged_name.take()
        {
            self.state.set_up(&name, outbox);
        }
        Ok(())
    }

    fn ping(&mut self, outbox: &mut Outbox) -> bool {
        // A Sync restarts the server's idle timer, which would defeat its owner's setting.
        let safe = self.is_quiet() && self.state.server_ends_idle_sessions != Some(true);
        if safe {
            self.state.asides.push_back(Aside::Ping);
            outbox.to_server.extend(message(b'S', b""));
        }
        safe
    }

    fn awaits_reply(&self) -> bool {
        self.state.owed > 0
            || !self.state.asides.is_empty()
            || matches!(self.phase, Phase::AskedForEncryption)
    }

    fn is_gated(&self) -> bool {
        self.state.passage.is_some()
    }

    fn is_writing(&self) -> bool {
        self.state.passage.as_ref().is_some_and(Passage::is_writing)
    }

    fn server_keepalive(&self) -> Option<bool> {
        self.state.server_keepalive
    }
}

impl State {
    fn client_piece(&mut self, piece: &Piece<'_>, outbox: &mut Outbox) -> Result<(), Refusal> {
        let (Piece::Head { raw, .. } | Piece::Rest(raw)) = *piece;
        if let Piece::Head { kind, body, .. } = *piece {
            self.idle = false;
            match kind {
                b'Q' | b'S' | b'F' => (self.owed, self.unsynced) = (self.owed + 1, false),
                // Passwords and COPY data are answered by a ReadyForQuery that is already owed.
                b'p' | b'd' | b'c' | b'f' => {}
                _ => self.unsynced = true,
            }
            if let Some(passage) = &mut self.passage {
                passage.client_message(kind, body)?;
            }
        }
        outbox.to_server.extend_from_slice(raw);
        Ok(())
    }

    fn server_piece(&mut self, piece: &Piece<'_>, outbox: &mut Outbox) {
        let (Piece::Head { raw, .. } | Piece::Rest(raw)) = *piece;
        if let Piece::Head { kind, body, .. } = *piece {
            self.hiding_message =
                self.asides.front().copied().is_some_and(|aside| self.answers(aside, kind, body));
            if !self.hiding_message {
                self.reply_to_client(kind, body);
            }
        }
        if !self.hiding_message {
            outbox.to_client.extend_from_slice(raw);
        }
    }

    fn reply_to_client(&mut self, kind: u8, body: &[u8]) {
        if let Some(passage) = &self.passage {
            passage.server_message(kind, body);
        }
        if kind == b'Z' {
            self.owed = self.owed.saturating_sub(1);
            self.idle = body == b"I" && self.owed == 0 && !self.unsynced;
            if let Some(passage) = self.passage.as_mut().filter(|_| self.idle) {
                passage.transaction_ended();
            }
        } else if kind == b'S'
            && let Some(name) = body.strip_prefix(b"application_name\0")
            && !name.starts_with(self.tag.as_bytes())
        {
            // Only characters that need no quoting go into our statement.
            let plain = name.iter().filter(|byte| byte.is_ascii_alphanumeric() || b" ._-".contains(byte));
            self.untagged_name = Some(plain.take(32).map(|&byte| char::from(byte)).collect());
        }
    }

    /// Whether a message is part of the reply to our own request, and not news for the client.
    fn answers(&mut self, aside: Aside, kind: u8, body: &[u8]) -> bool {
        match kind {
            b'Z' => self.asides.pop_front().is_some(),
            b'E' if strings(body).any(|field| field == b"VFATAL" || field == b"SFATAL") => false,
            b'D' | b'E' if aside == Aside::Keepalives => {
                self.server_keepalive = Some(kind == b'D');
                self.server_ends_idle_sessions = (kind == b'D').then(|| body.ends_with(b"1"));
                true
            }
            b'S' => aside == Aside::Tag && body.starts_with(b"application_name\0"),
            b'A' => false,
            _ => aside != Aside::Ping,
        }
    }

    /// Statements, because poolers refuse start-up options; two, so that the tag does not depend on the rest.
    fn set_up(&mut self, client_name: &str, outbox: &mut Outbox) {
        let Network { keepalive_idle, keepalive_interval, keepalive_count, user_timeout, .. } = self.network;
        let tag = format!("SET application_name = '{} {client_name}'\0", self.tag);
        let keepalives = format!(
            "SET tcp_keepalives_idle = {}; SET tcp_keepalives_interval = {}; \
             SET tcp_keepalives_count = {keepalive_count}; SET tcp_user_timeout = {}; \
             SELECT (coalesce(current_setting('idle_session_timeout', true), '0') <> '0')::int\0",
            keepalive_idle.as_secs(),
            keepalive_interval.as_secs(),
            user_timeout.as_millis(),
        );
        for (aside, sql) in [(Aside::Tag, tag), (Aside::Keepalives, keepalives)] {
            self.asides.push_back(aside);
            outbox.to_server.extend(message(b'Q', sql.as_bytes()));
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(passage) = self.passage.as_ref().filter(|_| self.owed > 0) {
            passage.statement_failed();
        }
    }
}

#[cfg(test)]
mod tests;
