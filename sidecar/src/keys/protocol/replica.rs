//! All that one front knows, which its machines share.

use std::{collections::BTreeSet, time::Duration};

use kms_common::{removals::Removals, report::SetAside};

use super::{CommitMarker, Cover, RegistrationVersion, Trust, View, rule::Rule};
use crate::{
    keys::{
        JvmStanding, Standing, Unavailable,
        database::DbError,
        error::{RestartReason, SyncError},
        master_key::WrongDatabase,
    },
    kms::health::Condition,
};

const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// A healthy database answers a sync well within this.
const SYNC_OVERDUE_AFTER: Duration = Duration::from_millis(200);
/// Longer than a write takes to ask for the lease again.
const LEASE_RETRY: Duration = Duration::from_millis(500);
/// So that a write that hangs does not hide an outage.
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(3);
/// Several times what Ranger needs on a busy node.
const TIME_PER_ROW: Duration = Duration::from_millis(1);

pub(in crate::keys) struct Replica {
    pub id: String,
    write_timeout: Duration,
    pub view: View,
    pub kms_condition: Condition,
    pub database: DatabaseState,
    pub syncs: Syncs,
    /// Those that this replica has made, or has been told of even while its JVM was down.
    pub(super) removals: Removals<String>,
    /// Which JVM may restart, and until when.
    pub(super) restart_slot: Option<(u64, Duration)>,
    /// Since when the JVM of that generation has needed a restart.
    restart_needed_since: Option<(u64, Duration)>,
    pub cover: Cover,
    /// When a write last found the lease held by another replica, unless it has taken it since.
    pub(super) lease_refused_at: Option<Duration>,
    /// It has begun to take itself off the register, and is about to exit.
    pub(super) leaving: bool,
    random: fastrand::Rng,
}

/// As the latest syncs found it.
#[derive(Default)]
pub(in crate::keys) struct DatabaseState {
    pub unreachable: Option<DbError>,
    pub wrong: Option<WrongDatabase>,
    pub read_only: bool,
    pub(super) rows: u32,
    /// As of [`Syncs::compared_at`].
    pub(super) keys: BTreeSet<String>,
    /// The JVM keeps the master key that it started with, whatever is pinned later.
    pub(super) master_key_fingerprint: Option<String>,
    pub(super) registration: Option<RegistrationVersion>,
    pub guarded: Option<bool>,
    pub damaged: Vec<String>,
    pub set_aside: Vec<SetAside>,
    pub replicas: Vec<String>,
}

/// What one sync leaves for the next, and for those who wait for one.
#[derive(Default)]
pub(in crate::keys) struct Syncs {
    /// The next should begin at once.
    pub wanted: bool,
    pub(super) begun: u64,
    /// The number of the latest that has ended, and how it did.
    pub(super) latest: Option<(u64, Result<(), Unavailable>)>,
    pub in_step_at: Duration,
    pub(super) running_since: Option<Duration>,
    /// Every key that was deleted before then is closed or gone, even if the JVM has yet to reload.
    pub(super) compared_at: Option<Duration>,
    /// As they were when nothing was left to do.
    pub(super) marker: Option<CommitMarker>,
    pub(super) signature: Option<String>,
    /// Announcements that have been acted on, and that the database may not have let us delete.
    pub(super) handled: Vec<i64>,
    pub(super) was_slow: bool,
    pub(super) last_damaged: Vec<String>,
}

/// A wait for a sync that begins after it.
#[derive(Clone, Copy)]
pub(in crate::keys) struct SyncRequest {
    after: u64,
    pub deadline: Duration,
}

impl Replica {
    pub fn new(id: String, write_timeout: Duration, view: View, seed: u64, now: Duration) -> Self {
        Self {
            id,
            write_timeout,
            view,
            kms_condition: Condition::Starting,
            database: DatabaseState::default(),
            syncs: Syncs { in_step_at: now, ..Default::default() },
            removals: Removals::default(),
            restart_slot: None,
            restart_needed_since: None,
            cover: Cover::default(),
            lease_refused_at: None,
            leaving: false,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Ranger reads its whole table for each write and listing, with its lock held. So every wait that
    /// may be behind one of those is longer by this.
    pub fn table_time(&self) -> Duration {
        TIME_PER_ROW * self.database.rows
    }

    pub fn write_time_limit(&self) -> Duration {
        self.write_timeout + self.table_time()
    }

    pub(super) fn load_time_limit(&self) -> Duration {
        self.write_timeout / 2 + self.table_time()
    }

    pub(super) fn new_token(&mut self) -> i64 {
        self.random.i64(1..)
    }

    /// Random, so that replicas that wait for the lease do not ask in step.
    pub(super) fn short_pause(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(5..30))
    }

    pub fn master_key_fingerprint(&self) -> Option<&String> {
        self.database.master_key_fingerprint.as_ref().or(self.view.jvm.master_key_fingerprint.as_ref())
    }

    pub(super) fn check_database(&self) -> Result<(), Unavailable> {
        if let Some(error) = &self.database.unreachable {
            return Err(error.clone().into());
        }
        self.database.wrong.clone().map_or(Ok(()), |wrong| Err(wrong.into()))
    }

    /// Whether a listing may go ahead.
    pub fn check_table(&self, now: Duration) -> Result<(), Unavailable> {
        self.check_database()?;
        self.view.check_trust()?;
        self.check_ready(now)
    }

    pub fn check_writable(&self, now: Duration) -> Result<(), Unavailable> {
        self.check_table(now)?;
        if self.database.read_only {
            return Err(Unavailable::ReadOnly);
        }
        Ok(())
    }

    pub fn check_ready(&self, now: Duration) -> Result<(), Unavailable> {
        if let Some(reason) = self.restart_due(now) {
            return Err(reason.into());
        }
        let failure = self.syncs.latest.as_ref().and_then(|(_, outcome)| outcome.as_ref().err());
        let serves_from_cache = self.view.is_registered() || self.syncs.latest.is_some() && failure.is_none();
        if self.view.jvm.is_checked() && serves_from_cache {
            return Ok(());
        }
        Err(failure.cloned().unwrap_or(SyncError::FirstSyncRunning.into()))
    }

    /// Only while the database answers: a JVM cannot start without it, and this one serves from cache.
    pub fn restart_due(&self, now: Duration) -> Option<RestartReason> {
        let (generation, until) = self.restart_slot?;
        let due = generation == self.view.generation() && now < until && self.check_database().is_ok();
        self.view.restart_reason().filter(|_| due && !self.restart_awaits_cover(now))
    }

    pub(super) fn note_restart_need(&mut self, now: Duration) {
        let generation = self.view.generation();
        let earlier = self.restart_needed_since.filter(|&(noted, _)| noted == generation);
        self.restart_needed_since = self.view.restart_reason().map(|_| earlier.unwrap_or((generation, now)));
    }

    /// A JVM whose caches are unknown serves no key, so there is nothing to keep it for.
    pub fn restart_awaits_cover(&self, now: Duration) -> bool {
        let waited = self.restart_needed_since.map_or(Duration::ZERO, |(_, since)| now.saturating_sub(since));
        let still_serves = self.view.restart_reason().is_some_and(|why| why != RestartReason::UnknownCaches);
        still_serves && !self.cover.allows_restart(waited)
    }

    /// Ranger exits if it cannot read its master key as it starts, and each exit doubles the kubelet's wait.
    pub fn starting_jvm_awaits_database(&self) -> bool {
        let is_starting = matches!(self.kms_condition, Condition::Down | Condition::Starting);
        is_starting && !self.view.jvm.is_checked() && self.database.unreachable.is_some()
    }

    /// Until when a poll can be left out. During a write of ours the JVM could not reload anyway, and reading
    /// a large table would take a core from it.
    pub fn poll_can_wait_until(&self) -> Option<Duration> {
        let is_asked = matches!(self.view.jvm.trust, Trust::Unverified(_)) && self.view.is_writing();
        is_asked.then(|| self.syncs.in_step_at + self.table_time().min(LONGEST_POLL_PAUSE))
    }

    pub fn standing(&self, now: Duration) -> Standing {
        let jvm = if !self.view.jvm.is_checked() {
            JvmStanding::Unchecked
        } else if self.view.check_trust().is_err() || self.view.restart_reason().is_some() {
            JvmStanding::InDoubt
        } else {
            JvmStanding::Trusted
        };
        let is_overdue = self.syncs.running_since.is_some_and(|since| now > since + SYNC_OVERDUE_AFTER);
        let is_current = matches!(self.syncs.latest, Some((_, Ok(())))) && !is_overdue;
        let awaits_lease = self.lease_refused_at.is_some_and(|then| now < then + LEASE_RETRY);
        Standing { jvm, is_connected: self.check_database().is_ok(), is_current, awaits_lease }
    }

    /// A peer may serve `key` in our place only if it knows of every removal until this time.
    pub fn removal_floor(&self, key: &str) -> Option<Duration> {
        let absent_at = self.syncs.compared_at.filter(|_| !self.database.keys.contains(key));
        absent_at.max(self.removals.floor(key)).filter(|_| self.view.rules.has(Rule::NoStalerPeer))
    }

    /// A key's own age counts too: its writer, or a front that has restarted, may have had no sync since.
    pub fn knows_removals_until(&self, key: &str, floor: Duration) -> bool {
        self.syncs.compared_at > Some(floor) || self.view.saw_key_after(key, floor)
    }

    pub fn request_sync(&mut self, now: Duration) -> Result<SyncRequest, Unavailable> {
        self.check_database()?;
        self.syncs.wanted = true;
        Ok(SyncRequest { after: self.syncs.begun, deadline: now + SYNC_TIMEOUT + self.table_time() })
    }

    pub fn has_synced(&self, request: SyncRequest, now: Duration) -> Result<bool, Unavailable> {
        match &self.syncs.latest {
            Some((number, outcome)) if *number > request.after => outcome.clone().map(|()| true),
            _ if now >= request.deadline => Err(SyncError::TimedOut.into()),
            _ => Ok(false),
        }
    }
}
