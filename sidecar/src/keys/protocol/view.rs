//! What this pod's JVM is known to hold, and so which requests may reach it.

mod following;
mod record;
mod requests;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub(in crate::keys) use self::record::Record;
pub(super) use self::{following::Changes, requests::Admission};
use super::{Trust, rule::Rules};
use crate::keys::{
    error::{RestartReason, Unavailable},
    rows::Versions,
};

#[derive(Default)]
pub(in crate::keys) struct View {
    pub jvm: JvmState,
    pub registration: Registration,
    pub rules: Rules,
    /// Goes up when the JVM is replaced.
    generation: u64,
    keys: BTreeMap<String, KeyState>,
    /// These three index `keys`. The last has those for which an absent name or version was asked.
    dropping: BTreeSet<String>,
    undroppable: BTreeSet<String>,
    absent: BTreeSet<String>,
    /// The absent names that no request has used since the current sync began.
    idle_absent: BTreeSet<String>,
    in_flight: HashMap<String, usize>,
    writing: Option<String>,
    /// Written by this pod since the latest reading of the table began, which may not show it.
    written: BTreeSet<String>,
    unsaved: record::Unsaved,
}

/// Only a registered replica is told of deletions, and waited for before a name is used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::keys) enum Registration {
    /// It may have missed a deletion, so it looks at the database before each request.
    #[default]
    Lapsed,
    /// It has been registered ever since it last matched its JVM to the table.
    Unbroken,
}

/// All that ends with the JVM, apart from its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::keys) struct JvmState {
    /// Tells it from any JVM that starts later.
    instance: Option<String>,
    pub master_key_fingerprint: Option<String>,
    pub check: Check,
    pub trust: Trust,
    pub history: History,
}

/// How far the JVM's first check against the database has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::keys) enum Check {
    #[default]
    NotBegun,
    Running(Caches),
    Passed(Caches),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::keys) enum Caches {
    CanBeEmptied,
    /// Ranger 2.0.0 has no `_invalidatecache`.
    KeptUntilRestart,
}

/// Whether the view shows every request that the JVM has served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::keys) enum History {
    #[default]
    Known,
    /// It was running before it had a front.
    TakenOver,
    /// An earlier front's journal could not be read, and may have named deleted keys that it still holds.
    Lost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::keys) struct KeyState {
    versions: Versions,
    /// The table had these versions at this time, or later.
    #[serde(default)]
    stored_at: Duration,
    /// Those that the JVM's caches may hold, since they keep each spelling apart.
    spellings: Vec<String>,
    other_spellings: OtherSpellings,
    /// A version that was not stored has been asked for. The JVM may have found it half written.
    unknown_version_used: bool,
    access: Access,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum OtherSpellings {
    #[default]
    Unused,
    /// Used only while the key was absent, as far as we know.
    Unlisted,
    MayBeStale,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Access {
    #[default]
    Open,
    /// Closed until the JVM has dropped it.
    Dropping,
    /// Closed until the JVM restarts.
    Undroppable,
}

impl KeyState {
    fn is_used(&self) -> bool {
        !self.spellings.is_empty() || self.other_spellings != OtherSpellings::Unused
    }

    /// A name that was asked for and is not stored. The JVM may still have found it, for a moment.
    fn is_absent(&self) -> bool {
        self.versions.is_empty()
            && self.access == Access::Open
            && self.is_used()
            && self.other_spellings != OtherSpellings::MayBeStale
    }

    fn has_version(&self, wanted: Option<u32>) -> bool {
        match wanted {
            Some(wanted) => self.versions.binary_search_by_key(&wanted, |&(number, _)| number).is_ok(),
            None => !self.versions.is_empty(),
        }
    }
}

impl JvmState {
    pub fn is_checked(&self) -> bool {
        matches!(self.check, Check::Passed(_))
    }

    pub fn can_invalidate(&self) -> bool {
        matches!(self.check, Check::Running(Caches::CanBeEmptied) | Check::Passed(Caches::CanBeEmptied))
    }

    pub(super) fn pass_check(&mut self) {
        if let Check::Running(caches) = self.check {
            self.check = Check::Passed(caches);
        }
    }

    fn has_unknown_caches(&self) -> bool {
        self.history == History::Lost && self.check == Check::Passed(Caches::KeptUntilRestart)
    }
}

impl View {
    pub fn new(history: History) -> Self {
        Self { jvm: JvmState { history, ..Default::default() }, ..Default::default() }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|state| state.has_version(None) && state.access == Access::Open)
    }

    /// Whether the table had the key after `time`, so that no earlier deletion can be of this key.
    pub(super) fn saw_key_after(&self, key: &str, time: Duration) -> bool {
        self.keys.get(key).is_some_and(|state| state.stored_at > time)
    }

    pub(super) fn is_registered(&self) -> bool {
        self.registration == Registration::Unbroken
    }

    /// A request that was let in earlier may yet reach the next JVM, so its key still counts as used.
    pub fn jvm_stopped(&mut self) {
        self.generation += 1;
        self.jvm = JvmState::default();
        let mut old = std::mem::take(&mut self.keys);
        old.retain(|key, _| self.in_flight.contains_key(key));
        for index in [&mut self.dropping, &mut self.undroppable, &mut self.absent, &mut self.idle_absent] {
            index.clear();
        }
        self.unsaved.replace_all();
        for (key, used) in old {
            self.update(&key, |state| {
                *state = KeyState { versions: Vec::new(), access: Access::Open, ..used }
            });
        }
    }

    /// Notices a JVM that was replaced while this front was away or frozen.
    pub fn jvm_listens_as(&mut self, instance: &str) {
        if self.jvm.instance.as_deref() == Some(instance) {
            return;
        }
        if self.jvm.instance.is_some() {
            self.jvm_stopped();
        }
        self.jvm.instance = Some(instance.to_owned());
    }

    /// While the write is under way it is no obstacle to the next, which waits for it.
    pub(super) fn check_trust(&self) -> Result<(), Unavailable> {
        match &self.jvm.trust {
            Trust::InDoubt(key) => Err(RestartReason::InDoubt(key.clone()).into()),
            Trust::Unverified(write) if !self.is_writing() => Err(Unavailable::Unverified(write.key.clone())),
            Trust::Unverified(_) | Trust::Trusted => Ok(()),
        }
    }

    pub fn restart_reason(&self) -> Option<RestartReason> {
        match &self.jvm.trust {
            Trust::InDoubt(key) => Some(RestartReason::InDoubt(key.clone())),
            Trust::Unverified(_) => None,
            Trust::Trusted if self.jvm.has_unknown_caches() => Some(RestartReason::UnknownCaches),
            Trust::Trusted => self.undroppable.first().cloned().map(RestartReason::CannotDrop),
        }
    }

    fn update(&mut self, key: &str, change: impl FnOnce(&mut KeyState)) {
        let before = self.keys.remove(key).unwrap_or_default();
        let mut state = before.clone();
        change(&mut state);
        if state.versions.is_empty() {
            state.stored_at = Duration::ZERO;
        } else if state.other_spellings == OtherSpellings::Unlisted {
            state.other_spellings = OtherSpellings::MayBeStale;
        }
        for (index, belongs) in [
            (&mut self.dropping, state.access == Access::Dropping),
            (&mut self.undroppable, state.access == Access::Undroppable),
            (&mut self.absent, state.is_absent() || state.unknown_version_used),
        ] {
            if belongs {
                index.insert(key.to_owned());
            } else {
                index.remove(key);
            }
        }
        if state != before {
            self.unsaved.note(key);
        }
        if state != KeyState::default() {
            self.keys.insert(key.to_owned(), state);
        }
    }
}

#[cfg(test)]
mod tests;
