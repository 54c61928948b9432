//! The state that requests and background tasks share.

use std::{fmt::Display, sync::Arc, time::Duration};

use kms_common::{
    removals::Removals,
    report::{TOKEN_ROTATION_LOCK, TOKEN_SWEEP_LOCK},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Clock, Settings, Unavailable,
    cache::Cache,
    codec::Record,
    counters::Sequences,
    create_group::CreateGroup,
    keys::KeyRing,
    lookup::Lookups,
    metrics::Metrics,
    store::{Failure, Node, Store, Stored},
    timekeeping::Verdict,
    token_locks::TokenLocks,
};
use crate::{
    control::monotonic_now,
    locks::{LockMetrics, TimedLock},
};

/// Writes in flight or in doubt. They share one pipelined connection, and ZooKeeper syncs them to
/// disk in groups.
pub const MAX_WRITES: usize = 2048;

pub struct Shared {
    pub settings: Settings,
    pub metrics: Metrics,
    pub cache: Cache,
    /// By sequence number, on the clock of [`monotonic_now`].
    pub removals: Mutex<Removals<i32>>,
    pub keys: KeyRing,
    pub sequences: Sequences,
    pub(super) create_group: CreateGroup,
    pub lookups: Lookups,
    pub token_locks: TokenLocks,
    pub rotation_lock: Arc<TimedLock>,
    pub sweep_lock: Arc<TimedLock>,
    pub write_slots: Arc<Semaphore>,
    /// Whether every token has been read in this epoch.
    pub loaded: watch::Sender<bool>,
    pub stop: CancellationToken,
    /// This host's. Most callers want [`Self::now`].
    pub clock: Clock,
    pub clock_verdict: RwLock<Verdict>,
    /// ZooKeeper's time when a fixed node that we had seen was last made again.
    pub store_reset_at: Mutex<Option<i64>>,
    /// Why the latest session ended, until there is another.
    pub session_failure: Mutex<Option<Failure>>,
    store: RwLock<Option<Arc<Store>>>,
}

impl Shared {
    pub fn new(
        settings: Settings,
        clock: Clock,
        metrics: Metrics,
        locks: &LockMetrics,
        lookups: Lookups,
    ) -> Self {
        Self {
            keys: KeyRing::new(settings.algorithm),
            settings,
            metrics,
            cache: Cache::new(),
            removals: Mutex::default(),
            sequences: Sequences::new(locks),
            lookups,
            token_locks: TokenLocks::new(locks),
            rotation_lock: TimedLock::new(TOKEN_ROTATION_LOCK, 4, locks),
            sweep_lock: TimedLock::new(TOKEN_SWEEP_LOCK, 4, locks),
            create_group: CreateGroup::default(),
            write_slots: Arc::new(Semaphore::new(MAX_WRITES)),
            loaded: watch::Sender::new(false),
            stop: CancellationToken::new(),
            store: RwLock::default(),
            clock,
            clock_verdict: RwLock::new(Verdict::Agreed),
            store_reset_at: Mutex::default(),
            session_failure: Mutex::default(),
        }
    }

    /// Fails at once while disconnected, so that clients move on and nothing queues.
    pub fn store(&self) -> Result<Arc<Store>, Unavailable> {
        self.store.read().clone().ok_or(Unavailable::Disconnected)
    }

    pub fn set_store(&self, store: Option<Arc<Store>>) {
        self.metrics.connected.set(store.is_some().into());
        self.loaded.send_replace(false);
        *self.store.write() = store;
    }

    /// For a token that is gone from the store, or may be.
    pub fn note_removed(&self, sequence: i32) {
        self.removals.lock().note(sequence, monotonic_now());
        self.cache.evict(sequence);
    }

    /// The task ends with the manager.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Reads a batch of tokens, and makes the cache agree.
    pub async fn read_tokens(
        &self,
        store: &Store,
        sequences: &[i32],
    ) -> Result<Vec<Result<Stored<Record>, Failure>>, Failure> {
        let pending_reads: Vec<_> =
            sequences.iter().map(|&sequence| self.cache.begin_read(sequence, store.epoch)).collect();
        let results = store.read_many(sequences, Node::Token, Record::decode).await?;
        for ((result, pending_read), &sequence) in results.iter().zip(pending_reads).zip(sequences) {
            match result {
                Ok(stored) => pending_read.fill(stored.clone()),
                Err(_) => self.cache.evict(sequence),
            }
        }
        Ok(results)
    }
}

/// Paces a background task's retries, and logs each new cause once.
pub struct Retry {
    task: &'static str,
    last_cause: String,
    pause: Duration,
}

impl Retry {
    const FIRST_PAUSE: Duration = Duration::from_millis(50);
    const LONGEST_PAUSE: Duration = Duration::from_secs(2);

    pub fn new(task: &'static str) -> Self {
        Self { task, last_cause: String::new(), pause: Self::FIRST_PAUSE }
    }

    pub async fn after(&mut self, cause: impl Display) {
        let cause = cause.to_string();
        if cause != self.last_cause {
            tracing::warn!(cause, "cannot {}; retrying", self.task);
            self.last_cause = cause;
        }
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.pause = Self::LONGEST_PAUSE.min(self.pause * 2);
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.task);
    }
}
