//! One look at the database, which keeps this replica in step with it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    CommitMarker, DatabaseSnapshot, FIRST_START_PERMIT, Flow, Machine, MasterKey, Next, Pending, Replica,
    Response, Statement, Trust, Value, go,
    refresh::{DRAIN_TIMEOUT, Refresh, Refreshed},
    upkeep::{Upkeep, unless_refused},
    view::{Changes, Registration},
};
use crate::{
    control::Command,
    keys::{
        Unavailable,
        database::DbError,
        error::SyncError,
        master_key::{self, WrongDatabase},
        rows::KeyRows,
    },
    kms::health::Condition,
};

/// At this pace a write would hold the JVM's lock for its whole timeout, so writes are shed.
const SLOW_DATABASE: Duration = Duration::from_secs(1);
const DAMAGED_KEYS_SHOWN: usize = 10;

/// What the operator has told this pod.
#[derive(Clone)]
pub(in crate::keys) struct Directives {
    pub pinned_master_key: Result<Option<String>, SyncError>,
    /// Only the operator can tell a pod that is gone from one that is cut off and still serving.
    pub gone_replicas: Vec<String>,
}

pub(in crate::keys) struct Sync {
    directives: Directives,
    step: Step,
    began: Duration,
    generation: u64,
    /// `None` if the next sync has work even though nothing is committed meanwhile.
    marker: Option<CommitMarker>,
    snapshot: DatabaseSnapshot,
    /// This sync has put the replica on the register.
    registered: bool,
    /// The table need not be read again until it changes.
    complete: bool,
    changes: Changes,
}

enum Step {
    Start,
    ReadingMarker,
    ReadingMasterKey,
    PermittingMasterKey,
    ReadingSnapshot,
    Registering,
    Forgetting,
    AcknowledgingLate,
    Upkeep(Box<Upkeep>),
    ReadingTable,
    ReadingRepairs(BTreeMap<String, KeyRows>),
    Refreshing(Box<Refresh>),
    CheckingStillEmpty(Refreshed),
    Acknowledging(Refreshed),
    Revoking(Refreshed),
}

impl Machine for Sync {
    type Output = ();

    fn step(&mut self, replica: &mut Replica, now: Duration, response: Response) -> Flow<()> {
        let outcome = match self.advance(replica, now, response) {
            Ok(Next::Do(effect)) => return Ok(Next::Do(effect)),
            Ok(Next::Done(())) => Ok(()),
            Err(error) => Err(error),
        };
        match &outcome {
            Ok(()) => (replica.syncs.in_step_at, replica.syncs.compared_at) = (self.began, Some(self.began)),
            Err(Unavailable::Database(error)) => replica.database.unreachable = Some(error.clone()),
            Err(Unavailable::WrongDatabase(wrong)) => replica.database.wrong = Some(wrong.clone()),
            Err(_) => {}
        }
        replica.syncs.marker = self.marker.take().filter(|_| outcome.is_ok() && self.complete);
        replica.syncs.running_since = None;
        replica.syncs.latest = Some((replica.syncs.begun, outcome.clone()));
        outcome.map(Next::Done)
    }
}

impl Sync {
    pub fn new(directives: Directives) -> Self {
        Self {
            directives,
            step: Step::Start,
            began: Duration::ZERO,
            generation: 0,
            marker: None,
            snapshot: DatabaseSnapshot::default(),
            registered: false,
            complete: true,
            changes: Changes::default(),
        }
    }

    fn advance(&mut self, replica: &mut Replica, now: Duration, response: Response) -> Flow<()> {
        match std::mem::replace(&mut self.step, Step::Start) {
            Step::Start => {
                (self.began, self.generation) = (now, replica.view.generation());
                replica.syncs.begun += 1;
                replica.syncs.running_since = Some(now);
                replica.view.begin_sync();
                go(&mut self.step, Step::ReadingMarker, Statement::ReadCommitMarker)
            }
            Step::ReadingMarker => {
                let marker = value!(response, Marker).map_err(|error| without_tables(replica, error))?;
                self.compare_marker(replica, now, marker)
            }
            Step::ReadingMasterKey => {
                let found = value!(response, MasterKey).map_err(|error| without_tables(replica, error))?;
                self.check_master_key(replica, now, found)
            }
            Step::PermittingMasterKey => response.and(Err(SyncError::NoMasterKeyYet.into())),
            Step::ReadingSnapshot => {
                self.snapshot = *value!(response, Snapshot)?;
                for pending in self.snapshot.pending.iter().filter(|pending| pending.removed) {
                    replica.removals.note(pending.key.clone(), now);
                }
                self.register(replica, now)
            }
            Step::Registering => {
                self.registered = self.try_again_if_refused(response)?;
                self.forget_gone_replicas(replica, now)
            }
            Step::Forgetting => {
                self.try_again_if_refused(response)?;
                self.acknowledge_late(replica, now)
            }
            Step::AcknowledgingLate => {
                self.try_again_if_refused(response)?;
                self.begin_upkeep(replica, now)
            }
            Step::Upkeep(mut upkeep) => match upkeep.step(replica, now, response)? {
                Next::Do(effect) => go(&mut self.step, Step::Upkeep(upkeep), effect),
                Next::Done(complete) => {
                    if !complete || self.snapshot.lease.is_some() {
                        self.marker = None;
                    }
                    self.read_table_if_changed(replica)
                }
            },
            Step::ReadingTable => {
                let table = value!(response, Table)?;
                let rows = table.values().map(|rows| rows.0.len()).sum::<usize>();
                replica.database.rows = rows.try_into().unwrap_or(u32::MAX);
                // A version that it shows may replace one that was repaired away since the snapshot.
                if table.keys().any(|key| replica.view.may_hold_half_write(key)) {
                    return go(&mut self.step, Step::ReadingRepairs(table), Statement::ReadSnapshot);
                }
                self.compare_table(replica, now, table, &[])
            }
            Step::ReadingRepairs(table) => {
                self.compare_table(replica, now, table, &value!(response, Snapshot)?.pending)
            }
            Step::Refreshing(mut refresh) => match refresh.step(replica, now, response)? {
                Next::Do(effect) => go(&mut self.step, Step::Refreshing(refresh), effect),
                Next::Done(refreshed) if refreshed.leftovers.is_empty() => {
                    self.acknowledge(replica, refreshed)
                }
                Next::Done(refreshed) => {
                    go(&mut self.step, Step::CheckingStillEmpty(refreshed), Statement::ReadSnapshot)
                }
            },
            Step::CheckingStillEmpty(refreshed) => {
                let still_empty = value!(response, Snapshot)?.signature == self.snapshot.signature;
                self.check_same_jvm(replica)?;
                if still_empty {
                    refreshed.leftovers.iter().for_each(|key| replica.view.cannot_drop(key));
                }
                self.acknowledge(replica, refreshed)
            }
            Step::Acknowledging(refreshed) => {
                self.try_again_if_refused(response)?;
                self.end_first_permit(replica, refreshed)
            }
            Step::Revoking(refreshed) => {
                response?;
                self.conclude(replica, &refreshed)
            }
        }
    }

    fn compare_marker(&mut self, replica: &mut Replica, now: Duration, marker: CommitMarker) -> Flow<()> {
        // One slow answer may be a dropped flow being reset.
        let slow = now.saturating_sub(self.began) > SLOW_DATABASE;
        if std::mem::replace(&mut replica.syncs.was_slow, slow) && slow {
            return Err(DbError::TimedOut(SLOW_DATABASE).into());
        }
        replica.database.read_only = marker.read_only;
        let view = &replica.view;
        let is_unverified = matches!(view.jvm.trust, Trust::Unverified(_));
        let busy = view.needs_reading() || view.restart_reason().is_some() || is_unverified;
        let unchanged =
            replica.syncs.marker.as_ref() == Some(&marker) && self.gone_replicas(replica).is_empty();
        self.marker = Some(marker);
        if unchanged && !busy {
            replica.view.forget_absent_names();
            return Ok(Next::Done(()));
        }
        go(&mut self.step, Step::ReadingMasterKey, Statement::ReadMasterKey)
    }

    /// Whether the database that answers is the one that this JVM belongs to.
    fn check_master_key(&mut self, replica: &mut Replica, now: Duration, found: MasterKey) -> Flow<()> {
        replica.database.unreachable = None;
        let expected = match replica.master_key_fingerprint() {
            Some(started_with) => Some(started_with.clone()),
            None => self.directives.pinned_master_key.clone()?,
        };
        if let Some(wrong) =
            master_key::mismatch(expected.as_deref(), found.fingerprint.as_deref(), found.has_keys)
        {
            return Err(wrong.into());
        }
        if found.fingerprint.is_none() {
            let permit = Command::Permit { until: now.saturating_add(FIRST_START_PERMIT) };
            return go(&mut self.step, Step::PermittingMasterKey, permit);
        }
        replica.view.jvm.master_key_fingerprint.clone_from(&found.fingerprint);
        (replica.database.master_key_fingerprint, replica.database.wrong) = (found.fingerprint, None);
        go(&mut self.step, Step::ReadingSnapshot, Statement::ReadSnapshot)
    }

    /// Before the table is read, so that no later deletion can miss this replica.
    fn register(&mut self, replica: &mut Replica, now: Duration) -> Flow<()> {
        let (database, view) = (&mut replica.database, &mut replica.view);
        (database.guarded, database.registration) = (Some(self.snapshot.guarded), self.snapshot.registration);
        database.replicas.clone_from(&self.snapshot.replicas);
        database.set_aside.clone_from(&self.snapshot.set_aside);
        if self.snapshot.registration.is_none() {
            view.registration = Registration::Lapsed;
        }
        // Even if the row is there: the last front's statement to delete it may still be on its way.
        if !view.is_registered() && !database.read_only && !replica.leaving {
            return go(&mut self.step, Step::Registering, Statement::Register);
        }
        self.forget_gone_replicas(replica, now)
    }

    fn gone_replicas(&self, replica: &Replica) -> Vec<String> {
        let can_be_forgotten = |id: &&String| {
            **id != replica.id && replica.database.replicas.contains(id) && !replica.database.read_only
        };
        self.directives.gone_replicas.iter().filter(can_be_forgotten).cloned().collect()
    }

    fn forget_gone_replicas(&mut self, replica: &mut Replica, now: Duration) -> Flow<()> {
        let gone = self.gone_replicas(replica);
        if gone.is_empty() {
            return self.acknowledge_late(replica, now);
        }
        go(&mut self.step, Step::Forgetting, Statement::Forget(gone))
    }

    fn acknowledge_late(&mut self, replica: &mut Replica, now: Duration) -> Flow<()> {
        let (pending, handled) = (&mut self.snapshot.pending, &mut replica.syncs.handled);
        *handled = pending
            .extract_if(.., |pending| handled.contains(&pending.id))
            .map(|pending| pending.id)
            .collect();
        if handled.is_empty() || replica.database.read_only {
            return self.begin_upkeep(replica, now);
        }
        go(&mut self.step, Step::AcknowledgingLate, Statement::Acknowledge(handled.clone()))
    }

    /// Returns whether the statement was carried out. If not, the next sync skips nothing.
    fn try_again_if_refused(&mut self, response: Response) -> Result<bool, Unavailable> {
        let carried_out = unless_refused(response)?.is_some();
        if !carried_out {
            self.marker = None;
        }
        Ok(carried_out)
    }

    fn begin_upkeep(&mut self, replica: &mut Replica, now: Duration) -> Flow<()> {
        self.check_same_jvm(replica)?;
        self.step = Step::Upkeep(Box::new(Upkeep::new(self.snapshot.clone(), self.generation)));
        self.advance(replica, now, Ok(Value::Nothing))
    }

    fn read_table_if_changed(&mut self, replica: &mut Replica) -> Flow<()> {
        // A wedged JVM is not refreshed, but a key that it must not use is still closed.
        if !matches!(replica.kms_condition, Condition::Serving | Condition::Wedged) {
            return Err(replica.kms_condition.clone().into());
        }
        let signature = replica.syncs.signature.take();
        let unchanged =
            signature.as_ref() == Some(&self.snapshot.signature) && self.snapshot.pending.is_empty();
        if unchanged && !self.registered && !replica.view.needs_reading() {
            replica.syncs.signature = signature;
            replica.view.forget_absent_names();
            return Ok(Next::Done(()));
        }
        replica.view.begin_reading();
        go(&mut self.step, Step::ReadingTable, Statement::ReadTable)
    }

    fn compare_table(
        &mut self,
        replica: &mut Replica,
        now: Duration,
        table: BTreeMap<String, KeyRows>,
        later: &[Pending],
    ) -> Flow<()> {
        self.check_same_jvm(replica)?;
        self.complete &= self.snapshot.lease.is_none() && note_damage(replica, &table);
        let announced = |removed| {
            let repairs = later
                .iter()
                .filter(|pending| !pending.removed && !replica.syncs.handled.contains(&pending.id));
            let pending =
                self.snapshot.pending.iter().chain(repairs).filter(|pending| pending.removed == removed);
            pending.map(|pending| pending.key.clone()).collect()
        };
        let announced = Changes { changed: announced(false), removed: announced(true) };
        let view = &mut replica.view;
        self.changes = view.compare(&table, announced);
        replica.syncs.compared_at = Some(self.began);
        let usable = table.iter().filter(|(_, rows)| rows.count().is_some());
        replica.database.keys = usable.map(|(key, _)| key.clone()).collect();
        // Off the register, the JVM may have loaded keys that have come and gone unannounced.
        if self.changes == Changes::default() && view.jvm.is_checked() && view.is_registered() {
            self.note_followed(replica);
            return Ok(Next::Done(()));
        }
        let drained_by = now + DRAIN_TIMEOUT + replica.table_time();
        let refresh = Refresh::new(table, self.began, self.changes.clone(), self.generation, drained_by);
        self.step = Step::Refreshing(Box::new(refresh));
        self.advance(replica, now, Ok(Value::Nothing))
    }

    fn acknowledge(&mut self, replica: &mut Replica, refreshed: Refreshed) -> Flow<()> {
        let settled = self.snapshot.pending.iter().filter(|pending| refreshed.settled.contains(&pending.key));
        let ids: Vec<_> = settled.map(|pending| pending.id).collect();
        replica.syncs.handled.extend(&ids);
        if ids.is_empty() || replica.database.read_only {
            return self.end_first_permit(replica, refreshed);
        }
        go(&mut self.step, Step::Acknowledging(refreshed), Statement::Acknowledge(ids))
    }

    fn end_first_permit(&mut self, replica: &mut Replica, refreshed: Refreshed) -> Flow<()> {
        if replica.view.jvm.is_checked() {
            return self.conclude(replica, &refreshed);
        }
        go(&mut self.step, Step::Revoking(refreshed), Command::Revoke)
    }

    fn conclude(&mut self, replica: &mut Replica, refreshed: &Refreshed) -> Flow<()> {
        self.check_same_jvm(replica)?;
        let view = &mut replica.view;
        let mut changed = self.changes.changed.union(&self.changes.removed).chain(&refreshed.leftovers);
        if let Some(key) = changed.find(|key| view.is_unsettled(key, &refreshed.settled)) {
            return Err(SyncError::Disagreement(key.clone()).into());
        }
        view.jvm.pass_check();
        if self.registered && !replica.leaving {
            view.registration = Registration::Unbroken;
        }
        if self.snapshot.holds_restart_slot {
            // The next sync gives it up.
            self.marker = None;
        }
        self.note_followed(replica);
        Ok(Next::Done(()))
    }

    fn note_followed(&mut self, replica: &mut Replica) {
        self.complete &= !replica.view.is_writing();
        if self.complete {
            replica.syncs.signature = Some(self.snapshot.signature.clone());
        }
    }

    fn check_same_jvm(&self, replica: &Replica) -> Result<(), Unavailable> {
        if replica.view.generation() == self.generation { Ok(()) } else { Err(Condition::Starting.into()) }
    }
}

fn without_tables(replica: &mut Replica, error: Unavailable) -> Unavailable {
    if !matches!(error, Unavailable::Database(DbError::MissingTable(_))) {
        return error;
    }
    replica.database.unreachable = None;
    WrongDatabase::NoTables.into()
}

/// A write in progress looks like damage, so only what two readings agree on is shown.
fn note_damage(replica: &mut Replica, table: &BTreeMap<String, KeyRows>) -> bool {
    let damaged = table.iter().filter_map(|(key, rows)| Some(format!("{key:?}: {}", rows.damage()?)));
    let damaged: Vec<_> = damaged.take(DAMAGED_KEYS_SHOWN).collect();
    let confirmed = std::mem::replace(&mut replica.syncs.last_damaged, damaged.clone()) == damaged;
    if confirmed {
        replica.database.damaged = damaged;
    }
    confirmed
}
