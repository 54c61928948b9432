//! The view as records for a journal, from which the next front learns what the JVM holds.
//!
//! A change is saved before anything acts on it, so the JVM never holds more than the journal shows.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{JvmState, KeyState, Registration, View};
use crate::keys::protocol::{Answer, Trust};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::keys) enum Record {
    /// Voids all earlier records.
    Clear,
    Jvm(JvmState, Registration),
    Key(String, KeyState),
}

#[derive(Default)]
pub(super) struct Unsaved {
    /// `None` if everything has to be saved.
    saved: Option<(JvmState, Registration)>,
    keys: BTreeSet<String>,
}

impl Unsaved {
    pub fn note(&mut self, key: &str) {
        self.keys.insert(key.to_owned());
    }

    pub fn replace_all(&mut self) {
        self.saved = None;
    }
}

impl View {
    /// What has changed since the last call. For a request on a known key, nothing has.
    pub fn take_records(&mut self) -> Vec<Record> {
        let keys = std::mem::take(&mut self.unsaved.keys);
        let mut records = match &self.unsaved.saved {
            None => return self.all_records(),
            Some((jvm, registration)) if (jvm, *registration) == (&self.jvm, self.registration) => Vec::new(),
            Some(_) => vec![self.jvm_record()],
        };
        records.extend(keys.into_iter().map(|key| {
            let state = self.keys.get(&key).cloned().unwrap_or_default();
            Record::Key(key, state)
        }));
        records
    }

    pub fn all_records(&mut self) -> Vec<Record> {
        let mut records = vec![Record::Clear, self.jvm_record()];
        records.extend(self.keys.iter().map(|(key, state)| Record::Key(key.clone(), state.clone())));
        records
    }

    fn jvm_record(&mut self) -> Record {
        self.unsaved.saved = Some((self.jvm.clone(), self.registration));
        Record::Jvm(self.jvm.clone(), self.registration)
    }

    pub fn restore(records: impl IntoIterator<Item = Record>) -> Self {
        let mut view = Self::default();
        for record in records {
            match record {
                Record::Clear => view = Self::default(),
                Record::Jvm(jvm, registration) => (view.jvm, view.registration) = (jvm, registration),
                Record::Key(key, saved) => view.update(&key, |state| *state = saved),
            }
        }
        // The clock starts again at each boot, and only the JVM's instance shows that there was none.
        if view.jvm.instance.is_none() {
            view.keys.values_mut().for_each(|state| state.stored_at = Duration::ZERO);
        }
        if let Trust::Unverified(write) = &mut view.jvm.trust
            && write.answer == Answer::Awaited
        {
            write.answer = Answer::Missed;
        }
        view
    }
}
