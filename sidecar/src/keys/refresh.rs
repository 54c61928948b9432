//! Makes the JVM reload its keys. From Ranger 2.4 a listing holds a write lock over the database,
//! so each one is sent only down sessions just proven alive, and is cut off if it hangs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hyper::{Method, StatusCode};
use kms_common::config::RESERVED_USER;
use tokio::time::timeout;

use super::{KeySafety, rows::KeyRows, view::Changes};
use crate::{
    control::Command,
    front::{
        jvm::{Call, CallError, UNTIL_IT_ANSWERS},
        reply::{self, Reply},
        route::{KeyUse, encode},
    },
    locks::Hold,
};

const TABLE_PATIENCE: Duration = Duration::from_secs(3);
const INVALIDATE_DEADLINE: Duration = Duration::from_secs(3);

pub struct Refreshed {
    /// The keys that are now as the database has them.
    pub settled: BTreeSet<String>,
    /// Keys that the JVM still lists though the table is empty: it never loads an empty table.
    pub leftovers: BTreeSet<String>,
}

impl KeySafety {
    /// One thing at a time may reload or flush the JVM's table: a listing between a create and its
    /// flush makes Ranger 2.0 lose a row.
    pub(super) async fn lock_table(&self, holder: &'static str) -> Result<Hold, String> {
        let hold = self
            .table_lock
            .acquire(holder, TABLE_PATIENCE)
            .await
            .ok_or("the KMS is busy with its key table")?;
        self.view().jvm.doubt().map_or(Ok(hold), Err)
    }

    pub async fn list(self: &Arc<Self>, call: Call) -> Reply {
        let keys = self.clone();
        // In its own task, so that a client that hangs up does not free the table early.
        let listing = tokio::spawn(async move {
            keys.table_problem().map_or(Ok(()), Err)?;
            keys.catch_up().await?;
            let (table, jvm) = (keys.lock_table("getKeys").await?, keys.jvm.clone());
            keys.load(table, async move { jvm.send(call, UNTIL_IT_ANSWERS).await })
                .await
                .map(|(reply, _)| reply)
        });
        let outcome = listing.await.unwrap_or_else(|_| Err("the listing was interrupted".to_owned()));
        outcome.unwrap_or_else(|reason| reply::try_elsewhere(&reason))
    }

    /// Runs a call that loads the table. The hold lasts as long as the JVM takes.
    async fn load(
        &self,
        table: Hold,
        call: impl Future<Output = Result<Reply, CallError>> + Send + 'static,
    ) -> Result<(Reply, Hold), String> {
        self.command(Command::Prove).await?;
        let calling = tokio::spawn(async move { call.await.map(|reply| (reply, table)) });
        if let Ok(Ok(answered)) = timeout(self.write_timeout / 2, calling).await {
            return answered.map_err(|error| error.to_string());
        }
        self.command(Command::Reset).await?;
        Err("the KMS took too long to load its keys".to_owned())
    }

    pub(super) async fn refresh(
        &self,
        table: &BTreeMap<String, KeyRows>,
        changes: &Changes,
    ) -> Result<Refreshed, String> {
        for key in &changes.removed {
            self.drain(key).await?;
        }
        let generation = self.view().jvm.generation;
        let (hold, jvm) = (self.lock_table("refresh").await?, self.jvm.clone());
        let counted_before = self.command(Command::Status).await?;
        let listing = async move { jvm.ask(Method::GET, "keys/names", UNTIL_IT_ANSWERS).await };
        let (listing, _hold) = self.load(hold, listing).await?;
        let listed: BTreeSet<String> =
            serde_json::from_slice(listing.body()).map_err(|_| refused("GET_KEYS", &listing))?;

        // Ranger answers 200 after a load that failed, so ask the relay what it saw.
        if let (Some(before), Some(after)) = (counted_before, self.command(Command::Status).await?) {
            let has_rows = table.values().map(|rows| rows.0.len()).sum::<usize>() > 1;
            if after.tag != before.tag
                || after.failures > before.failures
                || has_rows && after.loads == before.loads
            {
                return Err("the KMS failed to load its keys".to_owned());
            }
        }
        if !self.view().jvm.loaded {
            let can_invalidate = self.invalidate("kms-operator").await?;
            self.view().jvm.can_invalidate = can_invalidate;
        }
        let mut settled = BTreeSet::new();
        for key in changes.changed.union(&changes.removed) {
            let rows = table.get(key);
            if listed.contains(key) != rows.and_then(KeyRows::count).is_some() {
                continue;
            }
            self.invalidate_key(key, changes.removed.contains(key)).await?;
            let mut view = self.view();
            if view.jvm.generation == generation
                && view.refreshed(key, rows.map(KeyRows::versions).unwrap_or_default())
            {
                settled.insert(key.clone());
            }
        }
        Ok(Refreshed { settled, leftovers: if table.is_empty() { listed } else { BTreeSet::new() } })
    }

    async fn invalidate_key(&self, key: &str, removed: bool) -> Result<(), String> {
        let spellings = {
            let view = self.view();
            if view.jvm.can_invalidate { view.jvm.spellings(key) } else { Vec::new() }
        };
        for spelling in spellings {
            self.invalidate(&spelling).await?;
            if removed {
                // The first waits for a background refill, which may cache the old key again.
                self.invalidate(&spelling).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn invalidate_spelling(&self, key_use: &KeyUse) -> Result<(), String> {
        let _hold = self.lock_table("invalidateCache").await?;
        self.invalidate(&key_use.spelling).await?;
        self.view().jvm.note_use(key_use);
        Ok(())
    }

    /// Returns whether the KMS has the route at all.
    async fn invalidate(&self, spelling: &str) -> Result<bool, String> {
        let path = format!("key/{}/_invalidatecache", encode(spelling));
        let reply = self
            .jvm
            .ask(Method::POST, &path, INVALIDATE_DEADLINE)
            .await
            .map_err(|error| error.to_string())?;
        match reply.status() {
            StatusCode::OK => Ok(true),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(refused("ROLLOVER", &reply)),
            _ if !self.view().jvm.can_invalidate => Ok(false),
            status => Err(format!("the KMS answered {status} when asked to empty its caches")),
        }
    }
}

fn refused(acl: &str, reply: &Reply) -> String {
    format!(
        "the KMS answered {} to a refresh; hadoop.kms.acl.{acl} must admit {RESERVED_USER}",
        reply.status()
    )
}
