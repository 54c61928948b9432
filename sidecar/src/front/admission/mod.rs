//! Decides when a request may take memory, and when it may reach the JVM.
//!
//! Tomcat runs every request that it has accepted, even if its client has gone. So the JVM gets fewer
//! requests than it has threads, and the rest wait here, where one that nobody wants any more is dropped.
//! A request passes the queues in the order of [`Admission`]'s fields, so none waits for an earlier one.

mod cost;
mod fair_queue;
mod limits;
mod queue;

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use prometheus::{GaugeVec, Registry};

pub use self::limits::Limits;
use self::{
    fair_queue::Shares,
    queue::{Queue, QueueMetrics},
};
pub(crate) use self::{
    fair_queue::{Flow, Place},
    queue::Permit,
};
use super::{
    detach::Detachable,
    error::{Error, NotStarted},
};
use crate::{
    kms::{
        client::{Call, KmsClient, UNTIL_IT_ANSWERS},
        health::Condition,
        reply::Reply,
    },
    metrics::{gauge, set_count},
};

/// The largest head, the buffer that it grew, and the credentials copied from it.
const LARGE_HEAD_BYTES: usize = 192 * 1024;
/// The kernel takes a smaller reply at once.
const UNCOUNTED_REPLY_BYTES: usize = 8 * 1024;
/// Ranger runs one listing at a time, and the next can wait for its sync meanwhile.
const LISTINGS: usize = 2;
/// A peer's client would do no better here once our own have waited this long.
const FULL_AFTER: Duration = Duration::from_millis(100);

pub struct Admission {
    pub(super) kms: Arc<KmsClient>,
    pub(super) limits: Limits,
    heads: Arc<Queue>,
    bodies: Arc<Queue>,
    replies: Arc<Queue>,
    slots: Arc<Queue>,
    listings: Arc<Queue>,
    hand_offs: Arc<Queue>,
    buffered: GaugeVec,
}

/// Lets one request reach the JVM.
pub(crate) struct Pass {
    flow: Flow,
    _reply_memory: Option<Permit>,
    _slot: Permit,
}

/// How much the memory that clients hold is needed by others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pressure {
    None,
    /// Requests wait for memory.
    Wanted,
    /// Replies that were larger than expected take twice their budget.
    Overdrawn,
}

impl Admission {
    pub fn new(kms: Arc<KmsClient>, limits: Limits, registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let metrics = QueueMetrics::new(registry)?;
        let undivided = |name, total| Queue::new(name, Shares::undivided(total), &metrics);
        let buffered = "Memory that is reserved for large heads, bodies or replies.";
        kms.activity.set_call_limit(limits.slots().alone);
        Ok(Arc::new(Self {
            kms,
            limits,
            heads: undivided("heads", limits.head_bytes()),
            bodies: undivided("bodies", limits.body_bytes()),
            replies: undivided("replies", limits.reply_bytes()),
            slots: Queue::new("kms", limits.slots(), &metrics),
            listings: undivided("listings", LISTINGS),
            hand_offs: undivided("peers", limits.hand_offs()),
            buffered: gauge(registry, "kms_front_buffered_bytes", buffered, &["queue"])?,
        }))
    }

    pub(super) async fn reserve_large_head(self: Arc<Self>, client: IpAddr) -> Result<Permit, NotStarted> {
        self.heads.acquire(Flow::of_address(client), LARGE_HEAD_BYTES, Place::Back).await
    }

    /// `None` if the request is too small to count.
    pub(super) fn reserve_request(
        &self,
        client: IpAddr,
        query: &str,
        body_bytes: usize,
    ) -> Option<impl Future<Output = Result<Permit, NotStarted>> + use<'_>> {
        let bytes = cost::of_request(query, body_bytes)?;
        Some(self.bodies.acquire(Flow::of_address(client), bytes, Place::Back))
    }

    pub(super) async fn admit(&self, flow: Flow, call: &Call, place: Place) -> Result<Pass, NotStarted> {
        self.while_serving(self.pass(&self.slots, flow, call, place)).await
    }

    /// The peer finds out who the user is, and queues the request fairly there.
    pub(super) async fn admit_to_peer(&self, client: IpAddr, call: &Call) -> Result<Pass, NotStarted> {
        self.pass(&self.hand_offs, Flow::of_address(client), call, Place::Back).await
    }

    async fn pass(
        &self,
        queue: &Arc<Queue>,
        flow: Flow,
        call: &Call,
        place: Place,
    ) -> Result<Pass, NotStarted> {
        let reply_memory = match cost::of_reply(call) {
            Some(bytes) => {
                Some(self.replies.acquire(flow, bytes.min(self.limits.reply_bytes()), place).await?)
            }
            None => None,
        };
        Ok(Pass { flow, _reply_memory: reply_memory, _slot: queue.acquire(flow, 1, place).await? })
    }

    pub(super) fn counted(&self, reply: Reply, pass: &Pass) -> Reply {
        counted(reply, &self.replies, pass.flow)
    }

    pub(super) fn has_room(&self) -> bool {
        self.slots.longest_wait().max(self.replies.longest_wait()) < FULL_AFTER
    }

    /// Keeps `pass` and `hold` until the JVM answers, even if the caller has gone by then.
    pub(super) async fn send(
        &self,
        pass: Pass,
        call: Call,
        hold: impl Send + 'static,
    ) -> Result<Reply, NotStarted> {
        let (kms, replies) = (self.kms.clone(), self.replies.clone());
        let calling = Detachable::new(|| self.slots.note_waste(), async move {
            let reply = kms.send(call, UNTIL_IT_ANSWERS).await.map_err(NotStarted::Kms);
            let reply = reply.map(|reply| counted(reply, &replies, pass.flow));
            drop((hold, pass));
            reply
        });
        self.while_serving(calling).await
    }

    pub(super) async fn forward(&self, flow: Flow, call: Call) -> Result<Reply, NotStarted> {
        let pass = self.admit(flow, &call, Place::Back).await?;
        self.send(pass, call, ()).await
    }

    /// Runs `listing` to its end once it has its turn, so that a load that hangs is cut off even if its
    /// client has gone. It uses one of the JVM's spare threads.
    pub(super) async fn list(
        &self,
        flow: Flow,
        listing: impl Future<Output = Result<Reply, Error>> + Send + 'static,
    ) -> Result<Reply, Error> {
        let turn = self.while_serving(self.listings.acquire(flow, 1, Place::Back)).await?;
        let listing = Detachable::new(|| self.listings.note_waste(), async move {
            let reply = listing.await;
            drop(turn);
            reply
        });
        Ok(counted(listing.await?, &self.replies, flow))
    }

    /// A JVM that is down needs no watching, since its callers find out at once.
    async fn while_serving<T>(
        &self,
        work: impl Future<Output = Result<T, NotStarted>>,
    ) -> Result<T, NotStarted> {
        let trouble = async {
            let mut health = self.kms.health.subscribe();
            let is_stuck =
                |condition: &_| matches!(condition, Condition::Wedged | Condition::Misconfigured(_));
            let found = health.wait_for(|health| is_stuck(&health.condition)).await;
            found.map_or(Condition::Down, |health| health.condition.clone())
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            condition = trouble => Err(condition.into()),
        }
    }

    pub(super) fn pressure(&self) -> Pressure {
        if self.replies.used() > 2 * self.limits.reply_bytes() {
            Pressure::Overdrawn
        } else if self.memory_queues().iter().any(|(_, queue)| queue.has_waiters()) {
            Pressure::Wanted
        } else {
            Pressure::None
        }
    }

    /// Those that queued with a client that was too slow are likely to be as slow.
    pub(super) fn note_slow_client(&self) {
        for (_, queue) in self.memory_queues() {
            queue.note_waste();
        }
    }

    pub(super) fn tick(&self) {
        self.slots.tick();
    }

    pub(super) fn update_gauges(&self) {
        for (name, queue) in self.memory_queues() {
            queue.update_gauges();
            set_count(&self.buffered.with_label_values(&[name]), queue.used());
        }
        self.slots.update_gauges();
        self.listings.update_gauges();
        self.hand_offs.update_gauges();
    }

    fn memory_queues(&self) -> [(&'static str, &Queue); 3] {
        [("heads", &self.heads), ("bodies", &self.bodies), ("replies", &self.replies)]
    }
}

/// A body that counts against the budget until its last byte has left.
struct CountedBody {
    bytes: Bytes,
    _memory: Permit,
}

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn counted(reply: Reply, replies: &Arc<Queue>, flow: Flow) -> Reply {
    if reply.body().len() <= UNCOUNTED_REPLY_BYTES {
        return reply;
    }
    reply.map(|bytes| Bytes::from_owner(CountedBody { _memory: replies.overdraw(flow, bytes.len()), bytes }))
}
