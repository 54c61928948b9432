//! Keeps this replica in step with the database, and settles turns whose holder has gone quiet.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kms_common::config::GONE_REPLICAS_FILE;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    KeySafety,
    database::{Database, DbError},
    master_key,
    prepare::FIRST_START_PERMIT,
    replica::{Census, RESTART_SLOT, Replica},
    rows::{self, COLUMNS, KeyRows},
    schema, turn,
    view::Changes,
};
use crate::{
    control::{Command, monotonic_now},
    front::health::Condition,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// At this pace a write would hold the JVM's lock for its whole timeout, so writes are shed.
const SLOW_DATABASE: Duration = Duration::from_secs(1);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);
const READ_TABLE_DEADLINE: Duration = Duration::from_secs(20);
const DAMAGED_KEYS_SHOWN: usize = 10;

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

    fn without_tables(&self, error: DbError) -> Setback {
        if !matches!(error, DbError::MissingTable(_)) {
            return error.into();
        }
        self.keys.status.lock().unreachable = None;
        Setback::WrongDatabase(
            "the database has no Ranger KMS tables; restore them, or run kms-sidecar prepare-database"
                .to_owned(),
        )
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

    async fn check_identity(&self) -> Result<(), Setback> {
        let sql = "SELECT (SELECT masterkey::text FROM ranger_masterkey ORDER BY id LIMIT 1), \
                   EXISTS (SELECT FROM ranger_keystore)";
        let row = self.database.query_one(sql, &[]).await.map_err(|error| self.without_tables(error))?;
        self.keys.status.lock().unreachable = None;
        let found = row.try_get::<_, Option<&str>>(0)?.map(master_key::fingerprint);
        // The JVM keeps the master key that it started with, whatever is pinned later.
        let started_with = self.keys.status.lock().master_key_fingerprint.clone();
        let pinned = match started_with {
            None => master_key::pinned(self.keys.state_dir.as_deref())
                .map_err(|e| Setback::Behind(format!("{e:#}")))?,
            known => known,
        };
        if let Some(mismatch) = master_key::mismatch(pinned.as_deref(), found.as_deref(), row.try_get(1)?) {
            return Err(Setback::WrongDatabase(mismatch));
        }
        if found.is_none() {
            let until = monotonic_now().saturating_add(FIRST_START_PERMIT);
            self.keys.command(Command::Permit { until }).await.map_err(Setback::Behind)?;
            return Err(Setback::Behind("the KMS has not made its master key yet".to_owned()));
        }
        let mut status = self.keys.status.lock();
        (status.master_key_fingerprint, status.wrong_database) = (found, None);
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

    /// Only the operator can tell a pod that is gone from one that is cut off and still serving.
    async fn forget_gone_replicas(&self) -> Result<(), Setback> {
        let Some(state_dir) = &self.keys.state_dir else { return Ok(()) };
        let listed = std::fs::read_to_string(state_dir.join(GONE_REPLICAS_FILE)).unwrap_or_default();
        let registered = self.keys.status.lock().replicas.clone();
        let is_news = |id: &&str| *id != self.keys.replica.id && registered.iter().any(|known| known == id);
        let gone: Vec<_> = listed.lines().filter(is_news).collect();
        if !gone.is_empty() {
            Replica::forget(&self.database, &gone).await?;
        }
        Ok(())
    }

    async fn settle_turn_and_doubt(&self, census: &Census) -> Result<(), Setback> {
        let (loaded, writing, seen_starting) = {
            let view = self.keys.view();
            (view.jvm.loaded, view.is_writing(), view.jvm.generation > 0)
        };
        if let Some(turn) = &census.turn {
            // Ours before we have served: the front before us died in mid-write.
            let inherited = turn.ours && !loaded;
            if turn.expired || inherited && !writing {
                turn::recover(&self.database, turn.token, !inherited).await?;
                self.keys.wake_follower.notify_one();
            }
            if inherited {
                return Err(Setback::Behind("an interrupted write is being settled".to_owned()));
            }
        }
        match &census.doubted_key {
            Some(_) if seen_starting && !loaded => self.keys.replica.register(&self.database).await?,
            Some(key) => drop(self.keys.view().jvm.doubted_key.get_or_insert_with(|| key.clone())),
            None => {}
        }
        Ok(())
    }

    async fn seek_restart(&self) -> Result<(), Setback> {
        let (reason, generation, loaded) = {
            let view = self.keys.view();
            (
                view.jvm.restart_reason().filter(|_| !view.jvm.owes_answer),
                view.jvm.generation,
                view.jvm.loaded,
            )
        };
        let slot = self.keys.status.lock().restart_slot;
        let wanted = reason.is_some() && slot.is_none_or(|(held_for, _)| held_for != generation);
        // The kubelet may wait minutes before it starts a JVM again, and no other may stop meanwhile.
        let running_out = slot.is_some_and(|(_, until)| until < Instant::now() + RESTART_SLOT / 2);
        let until = Instant::now() + RESTART_SLOT;
        if (wanted || running_out && (reason.is_some() || !loaded))
            && self.keys.replica.take_restart_slot(&self.database).await?
        {
            if let Some(reason) = reason {
                tracing::warn!("the KMS must restart: {reason}");
            }
            self.keys.status.lock().restart_slot = Some((generation, until));
        }
        Ok(())
    }

    /// A write in progress looks like damage, so only what two readings agree on is shown.
    fn note_damage(&mut self, table: &BTreeMap<String, KeyRows>) -> bool {
        let damaged = table.iter().filter_map(|(key, rows)| Some(format!("{key:?}: {}", rows.damage()?)));
        let damaged: Vec<_> = damaged.take(DAMAGED_KEYS_SHOWN).collect();
        let confirmed = std::mem::replace(&mut self.looked_damaged, damaged.clone()) == damaged;
        if confirmed {
            self.keys.status.lock().damaged = damaged;
        }
        confirmed
    }

    /// Returns whether nothing is left for the next pass.
    async fn follow(&mut self, census: &Census) -> Result<bool, Setback> {
        let generation = {
            let mut view = self.keys.view();
            view.begin_reading();
            view.jvm.generation
        };
        let sql = format!("SELECT {COLUMNS} FROM ranger_keystore");
        let table = rows::by_key(&self.database.query_within(READ_TABLE_DEADLINE, &sql, &[]).await?)?;
        let damage_is_known = census.turn.is_none() && self.note_damage(&table);
        let announced =
            |removed| census.pending.iter().filter(|p| p.removed == removed).map(|p| p.key.clone()).collect();
        let (changes, first) = {
            let mut view = self.keys.view();
            (
                view.compare(&table, Changes { changed: announced(false), removed: announced(true) }),
                !view.jvm.loaded,
            )
        };
        if !first && changes == Changes::default() {
            return Ok(damage_is_known && census.pending.is_empty() && !self.keys.view().is_writing());
        }
        let refreshed = self.keys.refresh(&table, &changes).await.map_err(Setback::Behind)?;
        let acknowledged: Vec<_> =
            census.pending.iter().filter(|p| refreshed.settled.contains(&p.key)).map(|p| p.id).collect();
        let still_empty = !refreshed.leftovers.is_empty()
            && self.keys.replica.census(&self.database).await?.signature == census.signature;
        if !acknowledged.is_empty() {
            Replica::acknowledge(&self.database, &acknowledged).await?;
        }
        if first {
            self.keys.command(Command::Revoke).await.map_err(Setback::Behind)?;
            self.keys.status.lock().restart_slot = None;
            self.keys.replica.give_up_restart_slot(&self.database).await?;
        }
        let mut view = self.keys.view();
        if view.jvm.generation != generation {
            return Err(Setback::Behind(Condition::Starting.to_string()));
        }
        for key in refreshed.leftovers.iter().filter(|_| still_empty) {
            view.jvm.cannot_drop(key);
        }
        if let Some(key) =
            changes.changed.union(&changes.removed).find(|key| view.is_unsettled(key, &refreshed.settled))
        {
            return Err(Setback::Behind(format!("the KMS and the database disagree on key {key:?}")));
        }
        view.jvm.loaded = true;
        Ok(damage_is_known && acknowledged.len() == census.pending.len() && !view.is_writing())
    }
}
