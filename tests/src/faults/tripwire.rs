//! A proxy beside PostgreSQL that makes one chosen statement of a KMS fail. A test arms it with the
//! statement and the fault, and it trips when the KMS sends that statement. It can also take the database
//! away from a pod at one chosen statement of its front.

use std::{
    collections::HashMap,
    io::{self, Read as _, Write as _},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use crate::{host::network, servers::postgres, wait};

pub const PORT: u16 = 6543;
/// Words of the statement with which a front takes the write lease.
const TAKE_LEASE: &str = "WHERE replica IS NULL OR token = $1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The connection is reset before the server has the statement.
    Reset,
    /// The server carries it out, and the connection is reset before its reply.
    LoseReply,
    /// The server answers with an error.
    Refuse,
    /// It and every later statement of that KMS wait, on any connection, until the tripwire is disarmed.
    Hold,
}

#[derive(Default)]
struct State {
    armed: Option<Armed>,
    tripped: bool,
    holding: Option<String>,
    delay: Duration,
    outage: Option<Outage>,
}

struct Outage {
    host: String,
    words: &'static str,
    fault: Option<Fault>,
    has_begun: bool,
}

struct Armed {
    host: String,
    /// Only statements that begin so are counted.
    kind: &'static str,
    statement: u32,
    fault: Fault,
    /// The KMS's statements so far, other than loads of the table before the first of them.
    seen: u32,
}

#[derive(Clone, Default)]
pub struct Tripwire(Arc<(Mutex<State>, Condvar)>);

impl Tripwire {
    pub fn start() -> Self {
        let (tripwire, (listening, is_listening)) = (Self::default(), std::sync::mpsc::channel());
        let proxy = tripwire.clone();
        thread::spawn(move || {
            network::enter("servers");
            let listener = TcpListener::bind(("0.0.0.0", PORT)).expect("a free port");
            listening.send(()).expect("the lab is waiting");
            for client in listener.incoming().flatten() {
                let proxy = proxy.clone();
                thread::spawn(move || proxy.proxy_connection(&client));
            }
        });
        is_listening.recv().expect("the tripwire listens");
        tripwire
    }

    /// A write begins by loading the table, which is statement 0. A `BEGIN` counts with what follows it.
    /// Until it trips, no other front gets the lease, so a write that a slow moment sends to a peer comes back.
    pub fn arm(&self, host: &str, statement: u32, fault: Fault) {
        self.arm_kind(host, "", statement, fault);
    }

    /// Counts only statements of one kind, such as `INSERT`, from 1. A KMS that reconnects does not shift those.
    pub fn arm_kind(&self, host: &str, kind: &'static str, statement: u32, fault: Fault) {
        let mut state = self.0.0.lock();
        (state.armed, state.tripped) =
            (Some(Armed { host: host.to_owned(), kind, statement, fault, seen: 0 }), false);
    }

    /// The first statement of the host's front that contains `words` meets the fault, if one is given.
    /// After it, every statement and login from that host is reset, until the tripwire is disarmed.
    pub fn arm_outage(&self, host: &str, words: &'static str, fault: Option<Fault>) {
        self.0.0.lock().outage = Some(Outage { host: host.to_owned(), words, fault, has_begun: false });
    }

    #[track_caller]
    pub fn wait_outage(&self) {
        wait::until("the outage begins", || {
            self.0.0.lock().outage.as_ref().is_some_and(|outage| outage.has_begun)
        });
    }

    /// Delays every statement of every client, the fronts' too.
    pub fn slow_down(&self, delay: Duration) {
        self.0.0.lock().delay = delay;
    }

    #[track_caller]
    pub fn wait_tripped(&self) {
        wait::until("the statement is reached", || self.0.0.lock().tripped);
    }

    /// Lets held statements go on. Returns whether it had tripped.
    pub fn disarm(&self) -> bool {
        let tripped = std::mem::take(&mut *self.0.0.lock()).tripped;
        self.0.1.notify_all();
        tripped
    }

    fn is_in_outage(&self, host: &str) -> bool {
        self.0.0.lock().outage.as_ref().is_some_and(|outage| outage.has_begun && outage.host == host)
    }

    fn fault_for_front(&self, host: &str, sql: &str) -> Option<Fault> {
        let mut state = self.0.0.lock();
        if sql.contains(TAKE_LEASE) && state.armed.as_ref().is_some_and(|armed| armed.host != host) {
            return Some(Fault::Refuse);
        }
        let outage =
            state.outage.as_mut().filter(|outage| outage.host == host && sql.contains(outage.words))?;
        outage.has_begun = true;
        outage.fault
    }

    fn fault_for(&self, host: &str, sql: &str) -> Option<Fault> {
        let mut state = self.0.0.lock();
        let is_load = sql.ends_with("FROM ranger_keystore");
        let due = state.armed.take_if(|armed| {
            let counts =
                sql.starts_with(armed.kind) && (armed.seen > 0 || !is_load) && !sql.starts_with("SET");
            armed.seen += u32::from(armed.host == host && counts);
            armed.host == host && armed.seen >= armed.statement
        });
        state.tripped |= due.is_some();
        let fault = due.map(|armed| armed.fault);
        if fault == Some(Fault::Hold) {
            state.holding = Some(host.to_owned());
        }
        self.0.1.wait_while(&mut state, |state| state.holding.as_deref() == Some(host));
        fault
    }

    fn proxy_connection(&self, client: &TcpStream) -> io::Result<()> {
        let server = &TcpStream::connect(("127.0.0.1", postgres::PORT))?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let lose_reply = AtomicBool::new(false);
        let close = || drop(client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both)));
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut from, mut to, mut buffer) = (server, client, vec![0; 65_536]);
                while let Ok(length @ 1..) = from.read(&mut buffer) {
                    if lose_reply.load(Ordering::SeqCst) || to.write_all(&buffer[..length]).is_err() {
                        break;
                    }
                }
                close();
            });
            let outcome = self.forward_statements(client, server, &lose_reply);
            close();
            outcome
        })
    }

    fn forward_statements(
        &self,
        mut client: &TcpStream,
        mut server: &TcpStream,
        lose_reply: &AtomicBool,
    ) -> io::Result<()> {
        let host = client.peer_addr()?.ip().to_string();
        let mut startup = read_message(client, 0)?;
        while startup.len() == 8 {
            client.write_all(b"N")?;
            startup = read_message(client, 0)?;
        }
        if self.is_in_outage(&host) {
            return Ok(());
        }
        server.write_all(&startup)?;
        let is_front = String::from_utf8_lossy(&startup).contains("kms-operator");
        let (mut prepared, mut batch, mut bound) = (HashMap::new(), Vec::new(), None);
        loop {
            let message = read_message(client, 1)?;
            let body = String::from_utf8_lossy(&message[5..]);
            let mut fields = body.split('\0').map(str::to_owned);
            match message[0] {
                b'P' => drop(prepared.insert(fields.next(), fields.next())),
                b'B' => bound = prepared.get(&fields.nth(1)).cloned().flatten(),
                _ => {}
            }
            batch.extend_from_slice(&message);
            if matches!(message[0], b'P' | b'B' | b'D' | b'E' | b'C') {
                continue;
            }
            if let Some(sql) = bound.take() {
                let delay = self.0.0.lock().delay;
                thread::sleep(delay);
                if self.is_in_outage(&host) {
                    return Ok(());
                }
                let fault =
                    if is_front { self.fault_for_front(&host, &sql) } else { self.fault_for(&host, &sql) };
                match fault {
                    Some(Fault::Reset) => return Ok(()),
                    Some(Fault::LoseReply) => lose_reply.store(true, Ordering::SeqCst),
                    Some(Fault::Refuse) => batch = b"Q\0\0\0\x0fSELECT 1/0\0".to_vec(),
                    Some(Fault::Hold) | None => {}
                }
            }
            server.write_all(&std::mem::take(&mut batch))?;
        }
    }
}

/// The first message of a session has no type byte.
fn read_message(mut stream: &TcpStream, type_bytes: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; type_bytes + 4];
    stream.read_exact(&mut message)?;
    let length = u32::from_be_bytes(*message.last_chunk().expect("four bytes"));
    stream.take(u64::from(length.saturating_sub(4))).read_to_end(&mut message)?;
    Ok(message)
}
