//! Brings the JVM up to one reading of the key table: it reloads, and then empties its caches of each
//! key that has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Effect, Flow, Machine, Next, Replica, Response, Value, go,
    load::{Load, Loaded, Purpose},
    rule::Rule,
    view::{Caches, Changes, Check},
};
use crate::{
    control::{self, Command},
    keys::{Unavailable, error::SyncError, rows::KeyRows},
    kms::health::Condition,
};

pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Refresh {
    table: BTreeMap<String, KeyRows>,
    /// The table was read at this time, or later.
    read_at: Duration,
    changes: Changes,
    generation: u64,
    step: Step,
    listed: BTreeSet<String>,
    /// The keys that are left, and the spellings that are left of the last one.
    keys: Vec<String>,
    spellings: Vec<String>,
    settled: BTreeSet<String>,
}

pub(super) struct Refreshed {
    /// The keys that are now as the database has them.
    pub settled: BTreeSet<String>,
    /// Keys that the JVM still lists though the table is empty: it never loads an empty table.
    pub leftovers: BTreeSet<String>,
}

enum Step {
    Draining(Duration),
    Loading(Load),
    Confirming(Option<control::Status>),
    /// Whether the JVM can empty its caches at all.
    Probing,
    Invalidating,
    Unlocking,
}

impl Refresh {
    pub fn new(
        table: BTreeMap<String, KeyRows>,
        read_at: Duration,
        changes: Changes,
        generation: u64,
        drained_by: Duration,
    ) -> Self {
        Self {
            table,
            read_at,
            changes,
            generation,
            step: Step::Draining(drained_by),
            listed: BTreeSet::new(),
            keys: Vec::new(),
            spellings: Vec::new(),
            settled: BTreeSet::new(),
        }
    }

    /// Ranger answers 200 after a load that failed, so only the relay's counts can tell.
    fn load_failed(&self, before: &control::Status, after: &control::Status) -> bool {
        let has_rows = self.table.values().map(|rows| rows.0.len()).sum::<usize>() > 1;
        after.tag != before.tag || after.failures > before.failures || has_rows && after.loads == before.loads
    }

    fn begin_invalidating(&mut self, replica: &mut Replica) -> Flow<Refreshed> {
        let is_stored = |key: &String| self.table.get(key).and_then(KeyRows::count).is_some();
        let keys = self.changes.changed.union(&self.changes.removed);
        self.keys = keys.filter(|key| self.listed.contains(*key) == is_stored(key)).cloned().collect();
        self.begin_key(replica);
        self.invalidate_next(replica)
    }

    fn begin_key(&mut self, replica: &Replica) {
        let Some(key) = self.keys.last().filter(|_| replica.view.may_invalidate()) else { return };
        self.spellings = replica.view.spellings(key).to_vec();
        if self.changes.removed.contains(key) {
            // The first waits for a background refill, which may cache the old key again.
            self.spellings.extend_from_within(..);
        }
    }

    fn invalidate_next(&mut self, replica: &mut Replica) -> Flow<Refreshed> {
        loop {
            if let Some(spelling) = self.spellings.pop() {
                return go(&mut self.step, Step::Invalidating, Effect::Invalidate(spelling));
            }
            let Some(key) = self.keys.pop() else {
                return go(&mut self.step, Step::Unlocking, Effect::UnlockTable);
            };
            let versions = self.table.get(&key).map(KeyRows::versions).unwrap_or_default();
            if replica.view.refreshed(&key, versions, self.read_at) {
                self.settled.insert(key);
            }
            self.begin_key(replica);
        }
    }
}

impl Machine for Refresh {
    type Output = Refreshed;

    fn step(&mut self, replica: &mut Replica, now: Duration, response: Response) -> Flow<Refreshed> {
        if replica.view.generation() != self.generation {
            return Err(Condition::Starting.into());
        }
        match &mut self.step {
            &mut Step::Draining(until) => {
                match self.changes.removed.iter().find(|key| replica.view.must_drain(key)) {
                    Some(key) if now >= until => Err(Unavailable::KeyInUse(key.clone())),
                    Some(_) => Ok(Next::Do(Effect::WaitForChange { until })),
                    None => {
                        self.step = Step::Loading(Load::new(Purpose::Refresh));
                        self.step(replica, now, Ok(Value::Nothing))
                    }
                }
            }
            Step::Loading(load) => match load.step(replica, now, response)? {
                Next::Do(effect) => Ok(Next::Do(effect)),
                Next::Done(Loaded { names, relay_before }) => {
                    self.listed = names;
                    go(&mut self.step, Step::Confirming(relay_before), Command::Status)
                }
            },
            Step::Confirming(before) => {
                if let Some((before, after)) = before.take().zip(value!(response, Relay)?)
                    && self.load_failed(&before, &after)
                    && replica.view.rules.has(Rule::ConfirmLoad)
                {
                    return Err(SyncError::LoadFailed.into());
                }
                if !replica.view.jvm.is_checked() {
                    return go(&mut self.step, Step::Probing, Effect::Invalidate("kms-operator".to_owned()));
                }
                self.begin_invalidating(replica)
            }
            Step::Probing => {
                replica.view.jvm.check = Check::Running(match response {
                    Ok(_) => Caches::CanBeEmptied,
                    Err(Unavailable::Sync(SyncError::InvalidationFailed(_))) => Caches::KeptUntilRestart,
                    Err(error) => return Err(error),
                });
                self.begin_invalidating(replica)
            }
            Step::Invalidating => {
                response?;
                self.invalidate_next(replica)
            }
            Step::Unlocking => {
                let leftovers =
                    if self.table.is_empty() { std::mem::take(&mut self.listed) } else { BTreeSet::new() };
                Ok(Next::Done(Refreshed { settled: std::mem::take(&mut self.settled), leftovers }))
            }
        }
    }
}
