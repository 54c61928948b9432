//! The pod's front door: every client request passes through here on its way to the JVM.

pub mod access;
pub mod admission;
mod attempt;
mod client_request;
mod connections;
mod detach;
pub(crate) mod error;
mod hand_off;
mod keystore;
mod milestone;
mod peer_port;
pub mod peers;
mod receive;
mod refusals;
mod requests;
pub mod server;
mod serving;
mod status;
pub mod tls;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use hyper::{Method, Request, StatusCode, body::Incoming};
use kms_common::report::KEY_WRITE_LOCK;
use prometheus::Registry;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    access::Access,
    admission::Admission,
    client_request::Login,
    connections::{Connections, Link},
    error::Error,
    milestone::Milestone,
    peers::Peers,
    requests::{InFlight, Requests},
    serving::Terms,
};
#[doc(hidden)]
pub use crate::compat::front::*;
use crate::{
    keys::KeySafety,
    kms::{
        client::{Call, KmsClient},
        health::{Condition, Health},
        reply::Reply,
        route::Route,
    },
    locks::{LockMetrics, TimedLock},
};

const MAX_WAITING_WRITES: usize = 256;
/// A client that gives up on an invalidation repeats the roll before it, as it does after a 503.
const INVALIDATION_DEADLINE: Duration = Duration::from_secs(5);

pub struct Front {
    kms: Arc<KmsClient>,
    health: watch::Receiver<Health>,
    keys: Option<Arc<KeySafety>>,
    /// Set for a KMS that keeps its keys in files.
    pub keystore_dir: OnceLock<PathBuf>,
    write_lock: Arc<TimedLock>,
    lock_metrics: LockMetrics,
    access: Access,
    requests: Requests,
    admission: Arc<Admission>,
    connections: Arc<Connections>,
    peers: OnceLock<Arc<Peers>>,
    peer_metrics: peers::Metrics,
    was_ready: Milestone,
    pub draining: CancellationToken,
    pub tasks: TaskTracker,
}

impl Front {
    pub fn new(
        kms: Arc<KmsClient>,
        health: watch::Receiver<Health>,
        keys: Option<Arc<KeySafety>>,
        access: Access,
        lock_metrics: LockMetrics,
        registry: &Registry,
    ) -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            kms,
            health,
            keys,
            keystore_dir: OnceLock::new(),
            write_lock: TimedLock::new(KEY_WRITE_LOCK, MAX_WAITING_WRITES, &lock_metrics),
            lock_metrics,
            admission: access.admission.clone(),
            access,
            requests: Requests::new(registry)?,
            connections: Connections::new(registry)?,
            peers: OnceLock::new(),
            peer_metrics: peers::Metrics::new(registry)?,
            was_ready: Milestone::default(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }))
    }

    async fn handle(self: &Arc<Self>, request: Request<Incoming>, link: &Link) -> Reply {
        let mut timing = self.requests.begin();
        let ends_a_roll = is_invalidation(&request);
        let mut reply = tokio::select! {
            biased;
            outcome = self.answer(request, link, &mut timing) => outcome.unwrap_or_else(Error::into_reply),
            () = tokio::time::sleep(INVALIDATION_DEADLINE), if ends_a_roll => Reply::default(),
        };
        // Hadoop's client would roll again. No cache depends on this call: a JVM empties its own as it
        // rolls, and replicas follow the database.
        if ends_a_roll && reply.status() == StatusCode::SERVICE_UNAVAILABLE {
            reply = Reply::default();
        }
        timing.finish(reply.status());
        reply
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        link: &Link,
        timing: &mut InFlight<'_>,
    ) -> Result<Reply, Error> {
        let (request, _memory) = self.receive(request, link, link.address).await?;
        timing.kind = if request.claims.operation.is_some() { "token" } else { request.route.kind() };
        let is_handshake = precedes_token_operation(&request.call);
        let outcome = match self.peers.get() {
            // A JVM's own tokens mean nothing to another.
            Some(peers) if self.access.tokens.is_some() || !self.work_of(&request).uses_tokens() => {
                Ok(Box::pin(self.serve_anywhere(peers, request)).await)
            }
            _ => Box::pin(self.serve_here(request, Terms::default(), &Login::default())).await,
        };
        let reply = outcome.unwrap_or_else(Error::into_reply);
        // Hadoop's client never retries a refused handshake for a token operation. This one grants no
        // login, and the operation follows on the same connection, where it can be told to retry.
        if is_handshake && reply.status() == StatusCode::SERVICE_UNAVAILABLE {
            return Ok(Reply::default());
        }
        Ok(reply)
    }

    /// Waits until every audit line so far is in its file.
    pub async fn flush_audit(&self) {
        self.access.audit.flush().await;
    }

    fn kms_problem(&self) -> Option<Condition> {
        let health = self.health.borrow();
        (health.condition != Condition::Serving).then(|| health.condition.clone())
    }
}

/// Or the login that precedes one.
fn is_invalidation(request: &Request<Incoming>) -> bool {
    matches!(*request.method(), Method::OPTIONS | Method::POST)
        && request.uri().path().ends_with("/_invalidatecache")
        && matches!(crate::kms::route::parse(&Method::POST, request.uri()), Ok((Route::Invalidate, _)))
}

fn precedes_token_operation(call: &Call) -> bool {
    let query = call.target.split_once('?').unwrap_or_default().1;
    call.method == Method::OPTIONS && query.split('&').any(|parameter| parameter.starts_with("op="))
}
