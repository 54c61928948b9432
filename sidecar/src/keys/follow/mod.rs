//! Keeps this replica in step with the database, and settles turns whose holder has gone quiet.

mod identity;
mod recovery;
mod table;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    KeySafety,
    database::{Database, DbError},
    replica::Census,
    schema,
};
use crate::front::health::Condition;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// At this pace a write would hold the JVM's lock for its whole timeout, so writes are shed.
const SLOW_DATABASE: Duration = Duration::from_secs(1);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);

/// When the latest pass began, and how it ended.
pub type LatestPass = Option<(Instant, Result<(), String>)>;

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Database(#[from] DbError),
    #[error("{0}")]
    WrongDatabase(String),
    #[error("{0}")]
    Behind(String),
}

impl From<tokio_postgres::Error> for Setback {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error.into())
    }
}

pub struct Follower {
    keys: Arc<KeySafety>,
    database: Database,
    /// The server's transaction snapshot when nothing was left to do.
    settled_pulse: Option<String>,
    settled_signature: Option<String>,
    was_slow: bool,
    looked_damaged: Vec<String>,
}

impl KeySafety {
    /// Waits for a pass that begins after this call.
    pub async fn catch_up(&self) -> Result<(), String> {
        self.database_problem().map_or(Ok(()), Err)?;
        let (asked, mut passes) = (Instant::now(), self.latest_pass.clone());
        self.wake_follower.notify_one();
        let next = passes.wait_for(|pass| pass.as_ref().is_some_and(|(began, _)| *began >= asked));
        let outcome = timeout(CATCH_UP_PATIENCE, next).await.ok().and_then(|pass| pass.ok()?.clone());
        outcome.map_or_else(
            || Err("this replica could not catch up with the database".to_owned()),
            |(_, ended)| ended,
        )
    }
}

impl Follower {
    pub fn new(keys: Arc<KeySafety>, database: Database) -> Self {
        Self {
            keys,
            database,
            settled_pulse: None,
            settled_signature: None,
            was_slow: false,
            looked_damaged: Vec::new(),
        }
    }

    pub async fn run(mut self, passes: watch::Sender<LatestPass>) {
        loop {
            let began = Instant::now();
            let outcome = self.pass().await;
            self.note(began, &outcome);
            let outcome = outcome.map_err(|setback| setback.to_string());
            let previous = passes.send_replace(Some((began, outcome.clone()))).map(|(_, outcome)| outcome);
            match &outcome {
                _ if previous.as_ref() == Some(&outcome) => {}
                Ok(()) => tracing::info!("keys are in step with the database"),
                Err(reason) => tracing::warn!("keys are not in step with the database: {reason}"),
            }
            self.keys.view_changed.notify_waiters();
            let _ = timeout(POLL_INTERVAL, self.keys.wake_follower.notified()).await;
        }
    }

    fn note(&self, began: Instant, outcome: &Result<(), Setback>) {
        let mut status = self.keys.status.lock();
        status.behind = outcome.as_ref().err().map(ToString::to_string);
        match outcome {
            Err(Setback::Database(error)) => status.unreachable = Some(error.to_string()),
            Err(Setback::WrongDatabase(reason)) => status.wrong_database = Some(reason.clone()),
            Err(Setback::Behind(_)) => {}
            Ok(()) => status.in_step_at = began,
        }
    }

    /// Changes with every commit on the server, so an idle database costs one trivial query a pass.
    async fn pulse(&self) -> Result<String, Setback> {
        // It reads no row, but fails while the table is locked, as the JVM's own load would hang.
        let sql = "SELECT txid_current_snapshot()::text || '/' || pg_backend_pid(), (SELECT id FROM ranger_keystore LIMIT 0)";
        Ok(self.database.query_one(sql, &[]).await.map_err(|error| self.without_tables(error))?.try_get(0)?)
    }

    async fn pass(&mut self) -> Result<(), Setback> {
        let settled_pulse = self.settled_pulse.take();
        let asked = Instant::now();
        let pulse = self.pulse().await?;
        // One slow answer may be a dropped flow being reset.
        let slow = asked.elapsed() > SLOW_DATABASE;
        if std::mem::replace(&mut self.was_slow, slow) && slow {
            return Err(DbError::TimedOut(SLOW_DATABASE).into());
        }
        let busy = {
            let view = self.keys.view();
            view.needs_reading() || view.jvm.restart_reason().is_some()
        };
        if !busy && settled_pulse.as_ref() == Some(&pulse) {
            self.settled_pulse = Some(pulse);
            return self.forget_gone_replicas().await;
        }
        self.check_identity().await?;
        let census = self.census().await?;
        self.forget_gone_replicas().await?;
        self.settle_turn_and_doubt(&census).await?;
        self.seek_restart().await?;
        let condition = self.keys.health.borrow().condition.clone();
        // A wedged JVM is not refreshed, but a key that it must not use is still closed.
        if !matches!(condition, Condition::Serving | Condition::Wedged) {
            return Err(Setback::Behind(condition.to_string()));
        }
        let unchanged =
            self.settled_signature.as_ref() == Some(&census.signature) && census.pending.is_empty();
        if !unchanged || self.keys.view().needs_reading() {
            self.settled_signature = None;
            let complete = self.follow(&census).await?;
            self.settled_signature = complete.then_some(census.signature);
        }
        self.settled_pulse = (census.turn.is_none() && self.settled_signature.is_some()).then_some(pulse);
        Ok(())
    }

    async fn census(&self) -> Result<Census, Setback> {
        let replica = &self.keys.replica;
        let census = match replica.census(&self.database).await {
            Err(DbError::MissingTable(_)) => {
                self.database.script(&[schema::LOCK, schema::OWN_TABLES].concat()).await?;
                replica.census(&self.database).await
            }
            census => census,
        }?;
        // Before the first reading of the table, so that no later deletion can miss this replica.
        if !census.registered && !self.keys.status.lock().left {
            replica.register(&self.database).await?;
        }
        let mut status = self.keys.status.lock();
        status.guarded = Some(census.guarded);
        status.replicas.clone_from(&census.replicas);
        status.set_aside.clone_from(&census.set_aside);
        Ok(census)
    }
}
