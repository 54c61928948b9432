//! One relayed connection: pumps it, watches it, and obeys the relay's orders.

use std::{net::SocketAddr, pin::Pin, sync::Arc, task::Poll, time::Duration};

use futures::future::BoxFuture;
use kms_common::{
    config::Network,
    report::{self, Verdict},
};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::{Instant, Sleep, sleep},
};

use super::{
    peer::Peer,
    pump::{End, Pump},
    socket,
    tcp_info::{self, Evidence},
    verdict::{Judge, Step},
};

/// Half of Linux's shortest retransmission timeout.
const BUSY_TICK: Duration = Duration::from_millis(100);
const STALLED_TICK: Duration = Duration::from_millis(20);
/// A peer answers at most one keepalive probe in 500 ms.
const PROBE_SPACING: Duration = Duration::from_millis(550);
/// The shortest idle time that the kernel takes.
const PROBE_IDLE: Duration = Duration::from_secs(1);
const SLOW_REPLY: Duration = Duration::from_secs(1);
const SILENT_SERVER: Duration = Duration::from_secs(2);

pub enum Order {
    /// Find out now whether the flow is alive.
    Probe,
    /// The same for the JVM's sessions, dropping the sender once the answer is known.
    Prove(oneshot::Sender<()>),
    ResetIfWriting,
    ResetIfGated,
}

enum Event {
    End(End),
    Order(Order),
    Tick,
    PathChecked(bool),
    Woken,
}

pub struct Session {
    pub pump: Pump<TcpStream, TcpStream>,
    peer: Arc<Peer>,
    address: SocketAddr,
    network: Network,
    shown: Arc<Mutex<report::Session>>,
    judge: Judge,
    path_check: Option<BoxFuture<'static, bool>>,
    timer: Pin<Box<Sleep>>,
    /// Nothing is in flight, and the timer is set for the next idle probe.
    resting: bool,
    /// The pump's read counts at the last look.
    seen: (u64, u64),
    last_traffic: Instant,
    /// How long the flow had carried nothing before its latest activity.
    pub idle_before: Duration,
    waiting_since: Option<Instant>,
    probe: Option<Probe>,
    last_forced_probe: Option<Instant>,
}

struct Probe {
    began: Instant,
    in_band: bool,
    listeners: Vec<oneshot::Sender<()>>,
}

impl Session {
    pub fn new(
        pump: Pump<TcpStream, TcpStream>,
        peer: Arc<Peer>,
        address: SocketAddr,
        network: Network,
        shown: Arc<Mutex<report::Session>>,
    ) -> Self {
        Self {
            pump,
            peer,
            address,
            network,
            shown,
            judge: Judge::default(),
            path_check: None,
            timer: Box::pin(sleep(Duration::ZERO)),
            resting: false,
            seen: (0, 0),
            last_traffic: Instant::now(),
            idle_before: Duration::ZERO,
            waiting_since: None,
            probe: None,
            last_forced_probe: None,
        }
    }

    pub async fn run(&mut self, orders: &mut mpsc::Receiver<Order>) -> End {
        loop {
            let outcome = match self.next_event(orders).await {
                Event::End(end) => Err(end),
                Event::Order(order) => self.obey(order),
                Event::Tick if self.resting => self.obey(Order::Probe),
                Event::PathChecked(good) => {
                    self.path_check = None;
                    self.judge.path_checked(Instant::now(), good);
                    self.look()
                }
                Event::Tick | Event::Woken => self.look(),
            };
            if let Err(end) = outcome {
                let dialect = &self.pump.dialect;
                if self.pump.server_reads == 0 && dialect.awaits_reply() && dialect.replies_are_prompt() {
                    self.peer.stayed_silent();
                }
                return end;
            }
        }
    }

    async fn next_event(&mut self, orders: &mut mpsc::Receiver<Order>) -> Event {
        std::future::poll_fn(|cx| {
            // Orders come first, so that a session that never pauses still gets them.
            if let Poll::Ready(Some(order)) = orders.poll_recv(cx) {
                return Poll::Ready(Event::Order(order));
            }
            if let Some(Poll::Ready(good)) = self.path_check.as_mut().map(|check| check.as_mut().poll(cx)) {
                return Poll::Ready(Event::PathChecked(good));
            }
            if self.timer.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Event::Tick);
            }
            if let Poll::Ready(end) = self.pump.poll(cx) {
                return Poll::Ready(Event::End(end));
            }
            let moved = (self.pump.client_reads, self.pump.server_reads) != self.seen;
            if moved && (self.resting || self.probe.is_some()) {
                Poll::Ready(Event::Woken)
            } else {
                Poll::Pending
            }
        })
        .await
    }

    fn obey(&mut self, order: Order) -> Result<(), End> {
        let dialect = &self.pump.dialect;
        let listener = match order {
            Order::ResetIfWriting if dialect.is_writing() => {
                return Err(End::Refused("its write permit ended"));
            }
            Order::ResetIfGated if dialect.is_gated() => {
                return Err(End::Refused("the front gave up on the JVM"));
            }
            Order::Prove(listener) if dialect.is_gated() => Some(listener),
            Order::Probe => None,
            _ => return Ok(()),
        };
        self.note_traffic(Instant::now());
        let probe = self.probe.get_or_insert_with(|| Probe {
            began: Instant::now(),
            in_band: self.pump.dialect.ping(&mut self.pump.outbox),
            listeners: Vec::new(),
        });
        probe.listeners.retain(|listener| !listener.is_closed());
        probe.listeners.extend(listener);
        self.look()
    }

    /// Returns whether the server has sent anything since the last look.
    fn note_traffic(&mut self, now: Instant) -> bool {
        if std::mem::take(&mut self.resting) {
            self.idle_before = now - self.last_traffic;
        }
        let reads = (self.pump.client_reads, self.pump.server_reads);
        let before = std::mem::replace(&mut self.seen, reads);
        if reads != before {
            self.last_traffic = now;
        }
        reads.1 != before.1
    }

    fn look(&mut self) -> Result<(), End> {
        let now = Instant::now();
        // A side that is not being read, for back-pressure, shows its failure only here.
        if let Ok(Some(error)) = self.pump.client.take_error() {
            return Err(End::Client(error));
        }
        if let Ok(Some(error)) = self.pump.server.take_error() {
            return Err(End::Server(error));
        }
        let evidence = tcp_info::sample(&self.pump.server).map_err(End::Server)?;
        let server_spoke = self.note_traffic(now);
        if server_spoke {
            self.peer.heard_from();
        }
        let awaits_reply = self.pump.dialect.awaits_reply();
        self.waiting_since =
            awaits_reply.then(|| self.waiting_since.filter(|_| !server_spoke).unwrap_or(now));
        self.probe
            .take_if(|probe| server_spoke || (!probe.in_band && evidence.since_ack < now - probe.began));

        self.judge(now, evidence)?;
        let listening = awaits_reply || self.probe.is_some();
        self.force_probes(now, listening, evidence).map_err(End::Server)?;
        self.show(now, evidence);

        let outbox = &self.pump.outbox;
        let blocked = evidence.window_shut || !outbox.to_server.is_empty() || !outbox.to_client.is_empty();
        let recently_used = now - self.last_traffic < BUSY_TICK;
        self.resting = !(listening || blocked || recently_used || evidence.unacknowledged > 0);
        let pause = match (self.resting, self.judge.is_stalled()) {
            (true, _) => self.network.keepalive_idle,
            (false, true) => STALLED_TICK,
            (false, false) => BUSY_TICK,
        };
        self.timer.as_mut().reset(now + pause);
        Ok(())
    }

    fn judge(&mut self, now: Instant, evidence: Evidence) -> Result<(), End> {
        match self.judge.observe(now, evidence) {
            Step::Wait if !self.judge.is_stalled() => self.path_check = None,
            Step::Wait => {}
            Step::CheckPath => {
                let (peer, address) = (self.peer.clone(), self.address);
                self.path_check =
                    Some(Box::pin(async move { peer.path_is_good(address, evidence.round_trip).await }));
            }
            Step::Condemn { unanswered, probes } => {
                let what = if probes { "probes" } else { "retransmissions" };
                return Err(End::Dropped(format!(
                    "{unanswered} {what} unanswered, fresh connections succeed"
                )));
            }
        }
        Ok(())
    }

    /// With nothing unacknowledged the kernel sends nothing, so a flow dropped after its request
    /// was acknowledged would give no evidence without these.
    fn force_probes(&mut self, now: Instant, wanted: bool, evidence: Evidence) -> std::io::Result<()> {
        if !wanted {
            let restore = |_| socket::set_keepalive_idle(&self.pump.server, self.network.keepalive_idle);
            return self.last_forced_probe.take().map_or(Ok(()), restore);
        }
        let due = evidence.unacknowledged == 0
            && evidence.since_ack >= PROBE_IDLE
            && self.last_forced_probe.is_none_or(|last| now - last >= PROBE_SPACING);
        if !due {
            return Ok(());
        }
        self.last_forced_probe = Some(now);
        socket::set_keepalive_idle(&self.pump.server, PROBE_IDLE)
    }

    fn show(&self, now: Instant, evidence: Evidence) {
        let waiting = self.waiting_since.map_or(Duration::ZERO, |since| now - since);
        let verdict = self.judge.trouble().unwrap_or(if evidence.window_shut {
            Verdict::BackPressure
        } else if waiting >= SLOW_REPLY {
            Verdict::Slow
        } else {
            Verdict::Healthy
        });
        if verdict == Verdict::Slow
            && waiting >= SILENT_SERVER
            && !self.judge.is_stalled()
            && self.pump.dialect.replies_are_prompt()
        {
            self.peer.stayed_silent();
        }
        let mut shown = self.shown.lock();
        if shown.verdict != verdict {
            tracing::info!(
                session = shown.id,
                peer = shown.peer,
                verdict = verdict.label(),
                "verdict changed"
            );
        }
        shown.verdict = verdict;
        shown.waiting_seconds = waiting.as_secs_f64();
        shown.server_keepalive = self.pump.dialect.server_keepalive();
    }
}
