//! The relay: accepts on loopback, dials out with enforced settings, and resets flows proven dead.

pub mod dialect;
mod orders;
mod peer;
mod pump;
mod report;
mod session;
mod socket;
mod tcp_info;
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
    report::{DroppedFlow, Protocol, Session as SessionReport, Verdict},
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
};

pub use self::peer::Peer;
use self::{
    dialect::Dialect,
    pump::{End, Pump},
    session::{Order, Session},
};
use crate::{
    jvm::Watcher,
    postgres::{Conversation, WriteGate},
    process, zookeeper,
};

const MAX_SESSIONS_PER_PEER: usize = 4096;
const MAX_PENDING_ORDERS: usize = 16;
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
        let (server, settings) = match peer.dial(&self.network).await {
            Ok(connected) => connected,
            Err(error) => {
                self.metrics.count_dial_failure(&peer, &error);
                return socket::reset_on_close(&client);
            }
        };
        let Ok(address) = server.peer_addr() else { return socket::reset_on_close(&client) };
        let id = self.next_session.fetch_add(1, Ordering::Relaxed);
        let shown = Arc::new(Mutex::new(SessionReport {
            id,
            protocol: peer.protocol,
            peer: peer.endpoint.to_string(),
            verdict: Verdict::Healthy,
            socket: settings,
            ..Default::default()
        }));
        let (sender, mut orders) = mpsc::channel(MAX_PENDING_ORDERS);
        self.sessions.lock().insert(id, Handle { peer: peer.clone(), orders: sender, shown: shown.clone() });

        let pump = Pump::new(client, server, self.dialect(peer.protocol, id));
        let mut session = Session::new(pump, peer.clone(), address, self.network, shown);
        let end = session.run(&mut orders).await;
        self.sessions.lock().remove(&id);
        self.metrics.count_end(&peer, &end);
        if !matches!(end, End::Closed) {
            // Never a replay: only the client knows whether its request is safe to repeat.
            socket::reset_on_close(&session.pump.client);
            socket::reset_on_close(&session.pump.server);
            let (idle, protocol) = (session.idle_before, peer.protocol.label());
            tracing::warn!(session = id, protocol, peer = %peer.endpoint, ?idle, "reset: {end}");
        }
        if let End::Dropped(evidence) = end {
            self.flow_dropped(&peer, evidence, session.idle_before);
        }
    }

    fn dialect(&self, protocol: Protocol, session: u64) -> Box<dyn Dialect> {
        match protocol {
            Protocol::Postgres => {
                Box::new(Conversation::new(format!("{}{session}", self.tag), self.network, self.gate.clone()))
            }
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
