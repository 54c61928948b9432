//! One relayed connection: pumps it, watches it, and obeys the relay's orders.

mod evidence;
mod set_up;
mod show;

use std::{net::SocketAddr, pin::Pin, sync::Arc, task::Poll, time::Duration};

use futures::future::BoxFuture;
use kms_common::report::{self, Backend};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{Instant, Sleep, sleep},
};

use super::{
    Upstream,
    inquiry::Inquiry,
    peer::Peer,
    pump::{End, Pump},
    tcp_info,
    verdict::Judge,
};

/// Half of Linux's shortest retransmission timeout.
const BUSY_TICK: Duration = Duration::from_millis(100);
const STALLED_TICK: Duration = Duration::from_millis(20);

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
    Observed(Option<Backend>),
    Woken,
}

pub struct Session {
    pump: Pump<TcpStream, Upstream>,
    pub peer: Arc<Peer>,
    pub address: SocketAddr,
    shown: Arc<Mutex<report::Session>>,
    judge: Judge,
    path_check: Option<BoxFuture<'static, bool>>,
    inquiry: Inquiry,
    question: Option<JoinHandle<Option<Backend>>>,
    established: bool,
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
        pump: Pump<TcpStream, Upstream>,
        peer: Arc<Peer>,
        address: SocketAddr,
        shown: Arc<Mutex<report::Session>>,
    ) -> Self {
        Self {
            pump,
            peer,
            address,
            shown,
            judge: Judge::default(),
            path_check: None,
            inquiry: Inquiry::default(),
            question: None,
            established: false,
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
                Event::Tick if self.resting && !self.has_moved() => self.obey(Order::Probe),
                Event::PathChecked(good) => {
                    self.path_check = None;
                    self.judge.path_checked(Instant::now(), good);
                    self.look()
                }
                Event::Observed(backend) => {
                    self.question = None;
                    self.inquiry.answered(self.silence(Instant::now()), backend);
                    self.look()
                }
                Event::Tick | Event::Woken => self.look(),
            };
            if let Err(end) = outcome {
                // It may have come and gone between two looks.
                self.note_if_established();
                return end;
            }
        }
    }

    pub fn quiet_for(&self) -> Duration {
        if self.has_moved() { Duration::ZERO } else { self.last_traffic.elapsed() }
    }

    pub fn into_pump(self) -> Pump<TcpStream, Upstream> {
        self.pump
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
            // Before any look, so that a reply that has arrived is never judged missing.
            if let Poll::Ready(end) = self.pump.poll(cx) {
                return Poll::Ready(Event::End(end));
            }
            if let Some(Poll::Ready(backend)) = self.question.as_mut().map(|asked| Pin::new(asked).poll(cx)) {
                return Poll::Ready(Event::Observed(backend.ok().flatten()));
            }
            if self.timer.is_elapsed() || self.timer.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Event::Tick);
            }
            if self.has_moved() && (self.resting || self.probe.is_some()) {
                Poll::Ready(Event::Woken)
            } else {
                Poll::Pending
            }
        })
        .await
    }

    /// How long a reply has been owed with nothing moving either way.
    fn silence(&self, now: Instant) -> Duration {
        self.waiting_since.map_or(Duration::ZERO, |since| now - since.max(self.last_traffic))
    }

    fn has_moved(&self) -> bool {
        (self.pump.client_reads, self.pump.server_reads) != self.seen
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
        if self.note_traffic(Instant::now()) {
            self.probe = None;
        }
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
            (self.inquiry, self.question) = (Inquiry::default(), None);
        }
        if reads.1 != before.1 {
            (self.waiting_since, self.idle_before) = (None, Duration::ZERO);
            self.peer.heard_from();
        }
        reads.1 != before.1
    }

    fn look(&mut self) -> Result<(), End> {
        let now = Instant::now();
        // A side that is not being read, for back-pressure, shows its failure only here.
        if let Ok(Some(error)) = self.pump.client.take_error() {
            return Err(End::Client(error));
        }
        if let Ok(Some(error)) = self.pump.server.tcp().take_error() {
            return Err(End::Server(error));
        }
        let evidence = tcp_info::sample(self.pump.server.tcp()).map_err(End::Server)?;
        let server_spoke = self.note_traffic(now);
        let awaits_reply = self.pump.dialect.awaits_reply();
        self.waiting_since = awaits_reply.then(|| self.waiting_since.unwrap_or(now));
        self.probe
            .take_if(|probe| server_spoke || (!probe.in_band && evidence.since_ack < now - probe.began));

        self.judge(now, evidence)?;
        self.spare_the_front_a_wait()?;
        self.watch_set_up(now)?;
        self.inquire(now, evidence)?;
        let listening = awaits_reply || self.probe.is_some();
        self.force_probes(now, listening, evidence).map_err(End::Server)?;
        self.show(now, evidence);

        let outbox = &self.pump.outbox;
        let blocked = evidence.window_shut || !outbox.to_server.is_empty() || !outbox.to_client.is_empty();
        let recently_used = now - self.last_traffic < BUSY_TICK;
        self.resting = !(listening || blocked || recently_used || evidence.unacknowledged > 0);
        let pause = match (self.resting, self.judge.is_stalled()) {
            (true, _) => self.peer.dialler.network.keepalive_idle,
            (false, true) => STALLED_TICK,
            (false, false) => BUSY_TICK,
        };
        self.timer.as_mut().reset(now + pause);
        Ok(())
    }
}
