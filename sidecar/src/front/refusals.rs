//! What the replicas said when they left a request undone: for its client, and for the log.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use super::error::{Error, NotStarted};
use crate::kms::reply::Reply;

#[derive(Default)]
pub(super) struct Refusals {
    for_client: Option<Reply>,
    /// The latest of each replica, by its name.
    causes: BTreeMap<String, String>,
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    pub fn note_declined(&mut self, replica: String) {
        self.causes.entry(replica).or_insert_with(|| "it declined".to_owned());
    }

    /// The client gets the first reply, unless a later one is more telling.
    pub fn note(&mut self, replica: String, reply: Option<Reply>, is_telling: bool) {
        self.causes.insert(replica, reply.as_ref().map_or_else(|| "no answer".to_owned(), cause));
        if self.for_client.is_none() || is_telling {
            self.for_client = reply;
        }
    }

    pub fn take_reply(&mut self) -> Reply {
        self.for_client.take().unwrap_or_else(|| Error::from(NotStarted::NoReplica).into_reply())
    }
}

/// Such a reply is a front's own, so its message holds no secret.
fn cause(reply: &Reply) -> String {
    let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    body["RemoteException"]["message"].as_str().map_or_else(|| reply.status().to_string(), str::to_owned)
}

impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes: Vec<_> =
            self.causes.iter().map(|(replica, cause)| format!("{replica}: {cause}")).collect();
        f.write_str(&causes.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kms::reply::try_elsewhere;

    #[test]
    fn the_log_gets_each_replicas_latest_cause_and_the_client_the_most_telling() {
        let mut refusals = Refusals::default();
        refusals.note("a".into(), Some(try_elsewhere("first")), false);
        refusals.note("b".into(), Some(try_elsewhere("telling")), true);
        refusals.note("a".into(), Some(try_elsewhere("later")), false);
        refusals.note("c".into(), None, false);
        for replica in ["a", "d"] {
            refusals.note_declined(replica.into());
        }
        assert_eq!(refusals.to_string(), "a: later; b: telling; c: no answer; d: it declined");
        assert_eq!(cause(&refusals.take_reply()), "telling");
    }
}
