//! The pod's front door: every client request passes through here on its way to the JVM.

pub mod access;
pub mod cookie;
pub mod health;
pub mod jvm;
mod keystore;
mod listeners;
pub mod reply;
mod requests;
pub mod route;
pub mod server;
pub mod tls;

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt as _, Limited};
use hyper::{Method, Request, StatusCode, body::Incoming};
use kms_common::{
    config::RESERVED_USER,
    report::{KEY_WRITE_LOCK, Report},
};
use prometheus::Registry;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    access::{Access, Visit},
    health::{Condition, Health},
    jvm::{Call, Jvm},
    reply::Reply,
    requests::{InFlight, Requests},
    route::{KeyUse, Route, Unroutable},
};
use crate::{
    admin::Component,
    identity::Claims,
    keys::{KeySafety, request::Write},
    locks::{LockMetrics, TimedLock},
};

/// Hadoop's client gives up after this long.
const READ_DEADLINE: Duration = Duration::from_secs(60);
const BODY_DEADLINE: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 64 * 1024;
/// Ranger warns of batches above 10,000 data keys, which take about half of this.
const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_BATCHES: usize = 16;
const MAX_WAITING_WRITES: usize = 256;
const WRITE_PATIENCE: Duration = Duration::from_secs(30);

pub struct Front {
    jvm: Arc<Jvm>,
    health: watch::Receiver<Health>,
    keys: Option<Arc<KeySafety>>,
    /// Set for a KMS that keeps its keys in files.
    pub keystore_dir: OnceLock<PathBuf>,
    write_turn: Arc<TimedLock>,
    lock_metrics: LockMetrics,
    access: Access,
    requests: Requests,
    batches: Semaphore,
    token_store_was_up: AtomicBool,
    pub draining: CancellationToken,
    pub tasks: TaskTracker,
}

impl Front {
    pub fn new(
        jvm: Arc<Jvm>,
        health: watch::Receiver<Health>,
        keys: Option<Arc<KeySafety>>,
        access: Access,
        lock_metrics: LockMetrics,
        registry: &Registry,
    ) -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            jvm,
            health,
            keys,
            keystore_dir: OnceLock::new(),
            write_turn: TimedLock::new(KEY_WRITE_LOCK, MAX_WAITING_WRITES, &lock_metrics),
            lock_metrics,
            access,
            requests: Requests::new(registry)?,
            batches: Semaphore::new(MAX_BATCHES),
            token_store_was_up: AtomicBool::new(false),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }))
    }

    async fn handle(self: &Arc<Self>, request: Request<Incoming>, client: IpAddr) -> Reply {
        let mut timing = self.requests.begin();
        let reply = self.answer(request, client, &mut timing).await.unwrap_or_else(|refusal| *refusal);
        timing.finish(reply.status());
        reply
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        client: IpAddr,
        timing: &mut InFlight<'_>,
    ) -> Result<Reply, Box<Reply>> {
        let claims = Claims::parse(request.method(), request.uri().query(), request.headers());
        let (route, call, _room) = receive(request, &self.batches).await?;
        let claims = claims.map_err(|bad| reply::invalid(StatusCode::BAD_REQUEST, &bad.to_string()))?;
        timing.kind = if claims.operation.is_some() { "token" } else { route.kind() };
        if let Some(problem) = self.jvm_problem() {
            // Hadoop's client never retries a refused handshake for a token operation. This one grants
            // no login, and the operation follows on the same connection, where it can be told to retry.
            return Ok(if precedes_token_operation(&call) {
                Reply::default()
            } else {
                reply::try_elsewhere(&problem)
            });
        }
        if let Some(reply) = self.access.operate(&call, &claims, client).await {
            return Ok(reply);
        }
        let (call, finish) = self.access.admit(call, &claims, client).await?;
        if !route.is_write() {
            return Ok(finish.apply(self.audited(route, call, client).await));
        }
        // In its own task, so that a client that hangs up leaves no write unverified or unrecorded.
        let front = self.clone();
        let writing = self.tasks.spawn(async move { front.audited(route, call, client).await });
        Ok(finish.apply(writing.await.unwrap_or_else(|_| reply::try_elsewhere("the write was interrupted"))))
    }

    async fn audited(&self, route: Route, call: Call, client: IpAddr) -> Reply {
        let visit = Visit::of(&route, &call, client);
        let reply = self.dispatch(route, call).await.unwrap_or_else(|refusal| *refusal);
        if let Some(visit) = visit {
            self.access.audit.key_use(&visit, reply.status());
        }
        reply
    }

    /// Waits until every audit line so far is in its file.
    pub async fn flush_audit(&self) {
        self.access.audit.flush().await;
    }

    async fn dispatch(&self, route: Route, mut call: Call) -> Result<Reply, Box<Reply>> {
        let bad_request = |reason: String| reply::invalid(StatusCode::BAD_REQUEST, &reason);
        let write = match (route, &self.keys) {
            (Route::Create, _) => Write::create(&mut call.body).map_err(bad_request)?,
            (Route::Roll(name), _) => Write::roll(&name, &call.body).map_err(bad_request)?,
            (Route::Delete(name), _) => Write::delete(&name).map_err(bad_request)?,
            (Route::Keyless, _) | (_, None) => return Ok(self.forward(call).await),
            (Route::Listing, Some(keys)) => return Ok(keys.list(call).await),
            (Route::Use(uses), Some(keys)) => return Ok(self.forward_through_gate(keys, &uses, call).await),
            (Route::ReencryptBatch(key), Some(keys)) => {
                let uses = crate::keys::request::versions_in_batch(&key, &call.body).map_err(bad_request)?;
                return Ok(self.forward_through_gate(keys, &uses, call).await);
            }
            (Route::Invalidate, Some(keys)) => return Ok(self.answer_invalidation(keys, call).await),
        };
        // Boxed, so that a decrypt does not pay for its size.
        Ok(Box::pin(self.write(write, call)).await)
    }

    async fn write(&self, write: Write, call: Call) -> Reply {
        if let Some(problem) = self.keys.as_ref().and_then(|keys| keys.table_problem()) {
            return reply::try_elsewhere(&problem);
        }
        let Some(turn) = self.write_turn.reserve(WRITE_PATIENCE).await else {
            return reply::try_elsewhere("too many key writes are waiting");
        };
        if let Some(keys) = &self.keys {
            return keys.write(&write, call, turn).await;
        }
        let _hold = turn.begin(write.operation.java_name());
        let reply = or_elsewhere(self.jvm.send(call, jvm::UNTIL_IT_ANSWERS).await);
        match self.keystore_dir.get() {
            Some(directory) => keystore::once_synced(directory.clone(), reply).await,
            None => reply,
        }
    }

    async fn forward_through_gate(&self, keys: &Arc<KeySafety>, uses: &[KeyUse], call: Call) -> Reply {
        match keys.admit(uses).await {
            Ok(_pass) => self.forward(call).await,
            Err(reason) => reply::try_elsewhere(&reason),
        }
    }

    /// The JVM's own `_invalidatecache` also flushes pending writes, so clients never reach it.
    async fn answer_invalidation(&self, keys: &KeySafety, call: Call) -> Reply {
        let login = self.forward(Call { method: Method::OPTIONS, body: Bytes::new(), ..call }).await;
        if !login.status().is_success() {
            return login;
        }
        // Clients call this after a write that has succeeded, and would report it failed if we refused.
        let _ = keys.catch_up().await;
        Reply::default()
    }

    async fn forward(&self, call: Call) -> Reply {
        let mut health = self.health.clone();
        tokio::select! {
            biased;
            outcome = self.jvm.send(call, READ_DEADLINE) => or_elsewhere(outcome),
            Ok(_) = health.wait_for(|health| health.condition == Condition::Wedged) => {
                reply::try_elsewhere(&Condition::Wedged.to_string())
            }
        }
    }

    fn jvm_problem(&self) -> Option<String> {
        let health = self.health.borrow();
        (health.condition != Condition::Serving).then(|| health.condition.to_string())
    }
}

fn precedes_token_operation(call: &Call) -> bool {
    let query = call.target.split_once('?').unwrap_or_default().1;
    call.method == Method::OPTIONS && query.split('&').any(|parameter| parameter.starts_with("op="))
}

fn or_elsewhere(outcome: Result<Reply, jvm::CallError>) -> Reply {
    outcome.unwrap_or_else(|error| reply::try_elsewhere(&error.to_string()))
}

async fn receive(
    request: Request<Incoming>,
    batches: &Semaphore,
) -> Result<(Route, Call, Option<SemaphorePermit<'_>>), Box<Reply>> {
    let (head, body) = request.into_parts();
    let (route, target) = route::parse(&head.method, &head.uri).map_err(|unroutable| match unroutable {
        Unroutable::Unknown => {
            reply::invalid(StatusCode::NOT_FOUND, "no such method and path in the KMS API, /kms/v1")
        }
        Unroutable::OddName => reply::invalid(
            StatusCode::BAD_REQUEST,
            "a name must be 1 to 255 characters of UTF-8, with no slash, semicolon or control character",
        ),
        Unroutable::TooLong => reply::invalid(
            StatusCode::URI_TOO_LONG,
            &format!("the path and query take over {} bytes once escaped", route::MAX_TARGET_BYTES),
        ),
        Unroutable::ReservedUser => reply::denied(&format!("{RESERVED_USER} is reserved; use another name")),
    })?;
    let room = matches!(route, Route::ReencryptBatch(_)).then(|| batches.try_acquire()).transpose();
    let room = room.map_err(|_| reply::try_elsewhere("too many batches are being re-encrypted"))?;
    let limit = if room.is_some() { MAX_BATCH_BYTES } else { MAX_BODY_BYTES };
    let body = tokio::time::timeout(BODY_DEADLINE, Limited::new(body, limit).collect())
        .await
        .map_err(|_| reply::invalid(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 30 s"))?
        .map_err(|_| {
            reply::invalid(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("the body is cut short or over {limit} bytes"),
            )
        })?;
    Ok((route, Call { method: head.method, target, headers: head.headers, body: body.to_bytes() }, room))
}

impl Component for Front {
    fn report(&self) -> Report {
        let mut locks = vec![self.write_turn.report()];
        locks.extend(self.keys.iter().map(|keys| keys.table_lock.report()));
        let tokens = self.access.tokens.as_ref().map(crate::tokens::TokenManager::status);
        // A later outage leaves the pod ready, but a rollout must not replace full caches with empty ones.
        let is_up = tokens.as_ref().is_none_or(|tokens| tokens.signing);
        let was_up = self.token_store_was_up.fetch_or(is_up, Ordering::Relaxed);
        let no_tokens = (!is_up && !was_up).then(|| {
            "no token key is stored in ZooKeeper yet; check that it answers, and its SASL and ACLs".to_owned()
        });
        locks.extend(tokens.into_iter().flat_map(|tokens| tokens.locks));
        self.lock_metrics.show(&locks);
        self.requests.show();
        let stopping = self.draining.is_cancelled().then(|| "the pod is stopping".to_owned());
        Report {
            not_ready: stopping
                .or_else(|| self.jvm_problem())
                .or_else(|| self.keys.as_ref()?.not_ready())
                .or(no_tokens),
            locks,
            cookie_secrets: self.access.ring.names(),
            keys: self.keys.as_ref().map(|keys| keys.report()),
            ..Default::default()
        }
    }

    fn jvm_must_restart(&self) -> Option<String> {
        self.keys.as_ref()?.restart_due()
    }
}
