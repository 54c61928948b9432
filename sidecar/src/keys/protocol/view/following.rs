//! How the view is compared with the table, and brought up to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Access, History, KeyState, OtherSpellings, View};
use crate::keys::{
    protocol::{Trust, rule::Rule},
    rows::{KeyRows, Versions, extends},
};

/// How the database differs from the view.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::keys::protocol) struct Changes {
    pub changed: BTreeSet<String>,
    /// Material that the JVM may hold was removed or replaced.
    pub removed: BTreeSet<String>,
}

impl View {
    pub(in crate::keys::protocol) fn begin_sync(&mut self) {
        self.idle_absent =
            self.absent.iter().filter(|key| !self.in_flight.contains_key(*key)).cloned().collect();
    }

    /// Call when a sync has found the table as it was last followed, with nothing announced. These names
    /// and versions were then absent all the while, so the JVM has cached nothing for them.
    pub(in crate::keys::protocol) fn forget_absent_names(&mut self) {
        for key in std::mem::take(&mut self.idle_absent) {
            if self.absent.contains(&key) && !self.outdates_reading(&key) {
                self.update(&key, |state| {
                    state.unknown_version_used = false;
                    if state.is_absent() {
                        *state = KeyState::default();
                    }
                });
            }
        }
    }

    /// Until a sync shows whether a repair has been announced for the key.
    pub(in crate::keys::protocol) fn may_hold_half_write(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|state| state.unknown_version_used)
    }

    pub(in crate::keys::protocol) fn has_absent_names(&self) -> bool {
        !self.absent.is_empty()
    }

    pub(in crate::keys::protocol) fn begin_reading(&mut self) {
        self.written.clear();
    }

    fn outdates_reading(&self, key: &str) -> bool {
        self.writing.as_deref() == Some(key) || self.written.contains(key)
    }

    fn cannot_follow(&self, key: &str) -> bool {
        let is_doubted = matches!(&self.jvm.trust, Trust::InDoubt(doubted) if doubted == key);
        self.outdates_reading(key) || self.undroppable.contains(key) || is_doubted
    }

    /// A load stores nothing, so a JVM in doubt still learns of new keys, and can stand in for the others.
    pub(in crate::keys::protocol) fn follows_in_doubt(&self) -> bool {
        matches!(self.jvm.trust, Trust::InDoubt(_)) && self.jvm.is_checked()
    }

    /// Ranger flushes as it empties its caches, which a JVM in doubt must never do.
    pub(in crate::keys::protocol) fn may_invalidate(&self) -> bool {
        self.jvm.can_invalidate() && !self.follows_in_doubt()
    }

    pub(in crate::keys::protocol) fn needs_reading(&self) -> bool {
        !self.jvm.is_checked() || !self.dropping.is_empty() || !self.written.is_empty()
    }

    pub(super) fn close(&mut self, key: &str) {
        self.update(key, |state| {
            if state.access == Access::Open {
                state.access = Access::Dropping;
            }
            if state.other_spellings == OtherSpellings::Unlisted {
                state.other_spellings = OtherSpellings::MayBeStale;
            }
        });
    }

    /// Closes every key whose material is gone. Half-written rows change no usable version, so a
    /// write in progress elsewhere does not count until it is whole.
    pub(in crate::keys::protocol) fn compare(
        &mut self,
        table: &BTreeMap<String, KeyRows>,
        announced: Changes,
    ) -> Changes {
        let mut changes = announced;
        if self.rules.has(Rule::DropHalfWrittenVersions) {
            // A change is announced when a repair has taken rows away.
            let may_hold_one = |key: &String| self.may_hold_half_write(key);
            changes.removed.extend(changes.changed.extract_if(.., may_hold_one));
        }
        let unknown_to_table = self.keys.keys().filter(|key| !table.contains_key(*key));
        for key in table.keys().chain(unknown_to_table) {
            let stored = table.get(key).map(KeyRows::versions).unwrap_or_default();
            let known = self.keys.get(key).map_or(&[][..], |state| &state.versions);
            if !extends(&stored, known) {
                changes.removed.insert(key.clone());
            } else if known.len() != stored.len() {
                changes.changed.insert(key.clone());
            }
        }
        changes.removed.extend(self.dropping.iter().cloned());
        if !self.is_registered() && self.rules.has(Rule::MatchWhenUnregistered) {
            // Nothing says which material the JVM may have found under these names.
            let unmatched = self.keys.iter().filter(|(_, state)| {
                state.versions.is_empty() && !state.spellings.is_empty() || state.unknown_version_used
            });
            changes.removed.extend(unmatched.map(|(key, _)| key.clone()));
        }
        for keys in [&mut changes.changed, &mut changes.removed] {
            keys.retain(|key| !self.cannot_follow(key));
        }
        for key in &changes.removed {
            self.close(key);
        }
        changes
    }

    /// Whether a key that was to be refreshed is neither settled nor safe for another reason.
    pub(in crate::keys::protocol) fn is_unsettled(&self, key: &str, settled: &BTreeSet<String>) -> bool {
        !settled.contains(key) && !self.cannot_follow(key)
    }

    /// Records that the JVM has reloaded a key, and emptied its caches of it if it can.
    /// Returns whether it no longer holds anything that was removed.
    pub(in crate::keys::protocol) fn refreshed(
        &mut self,
        key: &str,
        versions: Versions,
        read_at: Duration,
    ) -> bool {
        if self.cannot_follow(key) {
            return false;
        }
        let may_be_cached =
            self.jvm.history != History::Known || self.keys.get(key).is_some_and(KeyState::is_used);
        if self.dropping.contains(key) && may_be_cached && !self.may_invalidate() {
            self.cannot_drop(key);
            return false;
        }
        self.update(key, |state| {
            (state.access, state.versions, state.stored_at) = (Access::Open, versions, read_at)
        });
        true
    }

    pub(in crate::keys::protocol) fn cannot_drop(&mut self, key: &str) {
        self.update(key, |state| state.access = Access::Undroppable);
    }
}
