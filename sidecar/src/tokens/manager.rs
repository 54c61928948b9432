//! What the front calls.

use std::{sync::Arc, time::Duration};

use kms_common::report;
use prometheus::Registry;
use tokio::sync::oneshot;

use super::{
    Clock, Denied, Error, Invalid, NewToken, Settings, Token, Unavailable, lookup::Lookups, metrics::Metrics,
    replica::Replica, rules,
};
use crate::{identity::is_usable_name, locks::LockMetrics};

/// Dropping it stops its tasks and closes its session.
pub struct TokenManager {
    replica: Arc<Replica>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Canceller<'a> {
    /// Nobody has authenticated, so the token must be live.
    Holder,
    /// The short name of the effective user.
    User(&'a str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub connected: bool,
    /// Whether a master key is stored and ready to sign.
    pub signing: bool,
    /// Whether every token has been read since the last connection. Nothing waits for that.
    pub loaded: bool,
    pub tokens: usize,
    /// No cancellation older than this is unseen.
    pub staleness: Duration,
    /// For `/report` and [`LockMetrics::show`].
    pub locks: Vec<report::Lock>,
}

impl TokenManager {
    /// Returns at once, and connects in the background on the current runtime.
    pub fn start(
        settings: Settings,
        clock: Clock,
        registry: &Registry,
        locks: &LockMetrics,
    ) -> prometheus::Result<Self> {
        let (lookups, lanes) = Lookups::new();
        let replica = Arc::new(Replica::new(settings, clock, Metrics::new(registry)?, locks, lookups));
        replica.spawn(replica.clone().keep_session());
        replica.spawn(replica.clone().keep_keys_rolling());
        replica.spawn(replica.clone().keep_sequences_stocked());
        replica.spawn(replica.clone().keep_sweeping());
        for lane in lanes {
            replica.spawn(replica.clone().answer_lookups(lane));
        }
        Ok(Self { replica })
    }

    /// The token is stored before it is returned.
    pub async fn create(&self, names: NewToken) -> Result<Token, Error> {
        let replica = self.replica.clone();
        self.answer("create", async {
            let optional = |name: &str| name.is_empty() || is_usable_name(name);
            if !(is_usable_name(&names.owner) && optional(&names.renewer) && optional(&names.real_user)) {
                return Err(Denied::UnusableName.into());
            }
            self.detach(async move { replica.create(names).await }).await
        })
        .await
    }

    /// On success the token's identifier can be trusted, and its owner is a usable name.
    pub async fn verify(&self, token: &Token) -> Result<(), Error> {
        let result = if is_usable_name(&token.identifier().owner) {
            self.check_is_live(token).await
        } else {
            Err(Invalid::Owner.into())
        };
        self.replica.metrics.count("verify", result)
    }

    /// Gives the new renew date. `caller` is the short name of the effective user.
    pub async fn renew(&self, token: &Token, caller: &str) -> Result<i64, Error> {
        self.answer("renew", async {
            rules::check_may_renew(token.identifier(), caller, self.replica.now())?;
            self.replica.check_is_genuine(token).await?;
            let (replica, token) = (self.replica.clone(), token.clone());
            self.detach(async move { replica.renew(&token).await }).await
        })
        .await
    }

    pub async fn cancel(&self, token: &Token, canceller: Canceller<'_>) -> Result<(), Error> {
        self.answer("cancel", async {
            match canceller {
                Canceller::Holder => self.check_is_live(token).await?,
                Canceller::User(name) => rules::check_may_cancel(token.identifier(), name)?,
            }
            self.replica.find(token).await?;
            let (replica, sequence) = (self.replica.clone(), token.identifier().sequence);
            self.detach(async move { replica.cancel(sequence).await }).await
        })
        .await
    }

    /// Rolls the master key ahead of its schedule.
    pub async fn roll_key(&self) -> Result<(), Unavailable> {
        self.replica.roll_key(|_| true).await
    }

    /// Deletes expired tokens and keys ahead of the schedule.
    pub async fn sweep(&self) -> Result<(), Unavailable> {
        self.replica.sweep().await
    }

    /// Also brings the gauges up to date, so call it before each scrape.
    pub fn status(&self) -> Status {
        let replica = &*self.replica;
        let status = Status {
            connected: replica.store().is_ok(),
            signing: replica.keys.signer().is_some(),
            loaded: *replica.loaded.borrow(),
            tokens: replica.cache.len(),
            staleness: replica.cache.staleness(),
            locks: vec![
                replica.token_turns.report(),
                replica.sequences.turn.report(),
                replica.rotation_turn.report(),
                replica.sweep_turn.report(),
            ],
        };
        let level = |count: usize| f64::from(u32::try_from(count).unwrap_or(u32::MAX));
        let listable = rules::java_listing_limit(replica.cache.highest_sequence());
        replica.metrics.tokens.set(level(status.tokens));
        replica.metrics.headroom.set(level(listable) - level(status.tokens));
        replica.metrics.loaded.set(status.loaded.into());
        replica.metrics.staleness.set(status.staleness.as_secs_f64());
        replica.metrics.master_keys.set(level(replica.keys.known().len()));
        status
    }

    async fn check_is_live(&self, token: &Token) -> Result<(), Error> {
        let replica = &*self.replica;
        let check = |record: &_| rules::check_is_live(token, record, replica.now());
        if replica.cache.staleness() <= replica.settings.max_staleness {
            // Any other verdict may rest on a creation or renewal that has not reached the cache.
            if let Some(verdict @ (Ok(()) | Err(Invalid::WrongPassword))) =
                replica.cache.with(token.identifier().sequence, check)
            {
                return Ok(verdict?);
            }
        }
        Ok(check(&replica.confirm(token).await?.value)?)
    }

    async fn answer<T>(
        &self,
        operation: &'static str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let result = tokio::time::timeout(self.replica.settings.answer_timeout, work).await;
        self.replica.metrics.count(operation, result.unwrap_or(Err(Unavailable::Timeout.into())))
    }

    /// Runs a write to its end even if the caller stops waiting.
    async fn detach<T: Send + 'static>(
        &self,
        write: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.replica.store()?;
        let slot = self.replica.write_slots.clone().try_acquire_owned().map_err(|_| Unavailable::Busy)?;
        let (reply, answer) = oneshot::channel();
        self.replica.spawn(async move {
            let _ = reply.send(write.await);
            drop(slot);
        });
        answer.await.map_err(|_| Unavailable::Disconnected)?
    }
}

impl Drop for TokenManager {
    fn drop(&mut self) {
        self.replica.stop.cancel();
    }
}
