//! What this replica's own writes do to the view.

use std::time::Duration;

use super::{Access, KeyState, OtherSpellings, View};
use crate::{
    keys::{
        protocol::{Answer, Trust, trust::Ruling},
        request::Operation,
        rows::{KeyRows, Versions},
    },
    kms::route::KeyUse,
};

impl View {
    pub(in crate::keys::protocol) fn agrees_with(&self, key: &str, rows: &KeyRows) -> bool {
        let unknown = KeyState::default();
        let state = self.keys.get(key).unwrap_or(&unknown);
        self.jvm.is_checked() && state.access == Access::Open && state.versions == rows.versions()
    }

    pub(in crate::keys::protocol) fn begin_write(&mut self, key: &str) {
        self.writing = Some(key.to_owned());
    }

    pub fn end_write(&mut self) {
        self.written.extend(self.writing.take());
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// For the JVM of that generation.
    pub fn write_answered(&mut self, generation: u64, answer: Answer) {
        if let Trust::Unverified(write) = &mut self.jvm.trust
            && generation == self.generation
        {
            write.answer = answer;
        }
    }

    /// Settles the unverified write, if the ruling does.
    pub(in crate::keys::protocol) fn rule_on_write(&mut self, ruling: Ruling) {
        let Trust::Unverified(write) = &self.jvm.trust else { return };
        let (key, operation) = (write.key.clone(), write.operation);
        match ruling {
            Ruling::Undecided => {}
            Ruling::InDoubt => self.jvm.trust = Trust::InDoubt(key),
            Ruling::Harmless => self.jvm.trust = Trust::Trusted,
            Ruling::Stored => {
                self.jvm.trust = Trust::Trusted;
                if operation == Operation::Delete {
                    // Ranger goes on handing out the data keys that it had made in advance.
                    self.close(&key);
                }
                self.written.insert(key);
            }
        }
    }

    /// Records the rows of a write that was verified at once, so that its key needs no reload.
    pub(in crate::keys::protocol) fn wrote(
        &mut self,
        target: &KeyUse,
        versions: Versions,
        read_at: Duration,
    ) {
        self.update(&target.key, |state| {
            if versions.len() > 1 {
                // A roll empties the caches of its own spelling only.
                if state.spellings.iter().any(|spelling| *spelling != target.spelling) {
                    state.other_spellings = OtherSpellings::MayBeStale;
                }
                state.spellings.retain(|spelling| *spelling == target.spelling);
            }
            (state.versions, state.stored_at) = (versions, read_at);
        });
    }
}
