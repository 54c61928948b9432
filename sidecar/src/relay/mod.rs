//! The relay: accepts on loopback, dials out with enforced settings, and resets flows proven dead.

mod dial;
pub mod dialect;
mod inquiry;
mod orders;
mod peer;
mod pump;
mod report;
mod session;
mod socket;
mod standing;
mod tcp_info;
mod upstream;
mod verdict;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use kms_common::{
    config::Network,
    report::{DroppedFlow, Protocol, Session as SessionReport, SetUpFailure, Verdict},
};
use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt as _,
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
};

use self::{
    dial::Connected,
    dialect::Dialect,
    pump::{End, Pump},
    session::{Order, Session},
};
pub use self::{dial::Dialler, peer::Peer, upstream::Upstream};
use crate::{
    jvm::Watcher,
    postgres::{Conversation, WriteGate},
    process, zookeeper,
};

const MAX_SESSIONS_PER_PEER: usize = 4096;
const MAX_PENDING_ORDERS: usize = 16;
const GOODBYE: Duration = Duration::from_secs(1);
const REMEMBERED_DROPS: usize = 16;

pub struct Relay {
    network: Network,
    /// Marks this process's sessions in `pg_stat_activity`, where addresses and pids cannot.
    tag: String,
    gate: Option<Arc<WriteGate>>,
    jvm: Option<Arc<Watcher>>,
    peers: Vec<Arc<Peer>>,
    next_session: AtomicU64,
    sessions: Mutex<BTreeMap<u64, Handle>>,
    drops: Mutex<VecDeque<DroppedFlow>>,
    metrics: report::Metrics,
}

#[derive(Clone)]
struct Handle {
    peer: Arc<Peer>,
    orders: mpsc::Sender<Order>,
    shown: Arc<Mutex<SessionReport>>,
}

impl Relay {
    /// With `gate_writes`, the JVM can write only while the front says so.
    pub fn new(
        network: Network,
        peers: Vec<Arc<Peer>>,
        gate_writes: bool,
        jvm: Option<Arc<Watcher>>,
        registry: &prometheus::Registry,
    ) -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            network,
            tag: format!("kms/{:016x}/", fastrand::u64(..)),
            gate: gate_writes.then(Arc::default),
            jvm,
            metrics: report::Metrics::new(registry, &peers)?,
            peers,
            next_session: AtomicU64::new(1),
            sessions: Mutex::default(),
            drops: Mutex::default(),
        }))
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, peer: Arc<Peer>) {
        let watched = peer.clone();
        tokio::spawn(async move { watched.watch().await });
        let slots = Arc::new(Semaphore::new(MAX_SESSIONS_PER_PEER));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let client = process::accept(&listener).await;
            let (relay, peer) = (self.clone(), peer.clone());
            tokio::spawn(async move {
                relay.carry(client, peer).await;
                drop(slot);
            });
        }
    }

    async fn carry(&self, client: TcpStream, peer: Arc<Peer>) {
        // Boxed, like the clean-up below, so that a session does not keep room for either.
        let Connected { stream, address, settings } = match Box::pin(peer.dial()).await {
            Ok(connected) => connected,
            Err(failure) => {
                self.set_up_failed(&peer, &failure);
                return socket::reset_on_close(&client);
            }
        };
        let id = self.next_session.fetch_add(1, Ordering::Relaxed);
        let shown = Arc::new(Mutex::new(SessionReport {
            id,
            protocol: peer.protocol,
            peer: peer.endpoint.to_string(),
            verdict: Verdict::Healthy,
            socket: settings,
            tls: matches!(stream, Upstream::Tls(_)),
            ..Default::default()
        }));
        let (sender, mut orders) = mpsc::channel(MAX_PENDING_ORDERS);
        self.sessions.lock().insert(id, Handle { peer: peer.clone(), orders: sender, shown: shown.clone() });

        let pump = Pump::new(client, stream, self.dialect(&peer, id));
        let mut session = Box::new(Session::new(pump, peer.clone(), address, shown));
        let end = session.run(&mut orders).await;
        self.sessions.lock().remove(&id);
        drop(orders);
        Box::pin(self.clean_up(id, session, end)).await;
    }

    async fn clean_up(&self, id: u64, session: Box<Session>, end: End) {
        let (peer, address, idle) = (session.peer.clone(), session.address, session.idle_before);
        self.metrics.count_end(&peer, &end);
        if let Some(failure) = session.set_up_failure(&end) {
            self.set_up_failed(&peer, &failure);
        }
        let quiet = session.quiet_for();
        // A close that follows a goodbye, or a fatal error, comes at once.
        if matches!(end, End::ServerClosed) && quiet > GOODBYE {
            tracing::info!(session = id, peer = %peer.endpoint, ?quiet, "the server, or a proxy, closed an idle connection");
        }
        let Pump { client, mut server, dialect, .. } = session.into_pump();
        let identity = dialect.identity().cloned();
        drop(dialect);
        if matches!(end, End::Closed | End::ServerClosed) {
            drop(client);
            // Without TLS's closing alert the server logs an error.
            let _ = dial::within(GOODBYE, server.shutdown()).await;
            return;
        }
        // Never a replay: only the client knows whether its request is safe to repeat.
        socket::reset_on_close(&client);
        socket::reset_on_close(server.tcp());
        drop((client, server));
        if !matches!(end, End::SetUp(_)) {
            tracing::warn!(session = id, protocol = peer.protocol.label(), peer = %peer.endpoint, ?idle, "reset: {end}");
        }
        let orphaned = matches!(end, End::Dropped(_) | End::Server(_));
        if let End::Dropped(evidence) = end {
            self.flow_dropped(&peer, evidence, idle);
        }
        if let Some((observer, identity)) = peer.observer.as_ref().zip(identity).filter(|_| orphaned) {
            observer.end_orphan(&peer, address, &identity).await;
        }
    }

    fn set_up_failed(&self, peer: &Peer, failure: &SetUpFailure) {
        self.metrics.count_dial_failure(peer, failure.phase);
        peer.set_up_failed(failure);
    }

    fn dialect(&self, peer: &Peer, session: u64) -> Box<dyn Dialect> {
        match peer.protocol {
            Protocol::Postgres => Box::new(Conversation::new(
                format!("{}{session}", self.tag),
                self.network,
                self.gate.clone(),
                peer.dialler.tls.is_some(),
            )),
            _ => Box::<zookeeper::Exchange>::default(),
        }
    }

    fn flow_dropped(&self, peer: &Arc<Peer>, evidence: String, idle: Duration) {
        // A pool would otherwise try its dead connections one at a time, a second each.
        for sibling in self.sessions.lock().values().filter(|handle| Arc::ptr_eq(&handle.peer, peer)) {
            let _ = sibling.orders.try_send(Order::Probe);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut drops = self.drops.lock();
        if drops.len() == REMEMBERED_DROPS {
            drops.pop_front();
        }
        drops.push_back(DroppedFlow {
            protocol: peer.protocol,
            peer: peer.endpoint.to_string(),
            unix_millis: u64::try_from(now.as_millis()).unwrap_or(u64::MAX),
            evidence,
            idle_seconds: idle.as_secs_f64(),
        });
    }
}
