//! What a front that has peers needs of key safety.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::{Cover, KeySafety, Unavailable};
use crate::control::monotonic_now;

/// Below this, a write or a reload is over sooner than a peer could be asked.
const LARGE_TABLE_TIME: Duration = Duration::from_millis(200);

/// Decides when this replica may keep its JVM from serving for a while.
pub(crate) trait TableTurns: Send + Sync {
    /// The turn lasts until what it gives is dropped.
    fn take(self: Arc<Self>, longest_wait: Duration) -> BoxFuture<'static, Box<dyn Send + Sync>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Standing {
    pub jvm: JvmStanding,
    pub is_connected: bool,
    /// The latest sync went well, and the next is not overdue.
    pub is_current: bool,
    /// A write waits for another replica's lease, and leaves the JVM free meanwhile.
    pub awaits_lease: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JvmStanding {
    Trusted,
    /// Or it is about to be restarted for another reason.
    InDoubt,
    Unchecked,
}

impl Standing {
    /// Of a replica that has no key safety to object.
    pub const SOUND: Self =
        Self { jvm: JvmStanding::Trusted, is_connected: true, is_current: true, awaits_lease: false };
}

impl KeySafety {
    pub(crate) fn standing(&self) -> Standing {
        self.replica().standing(monotonic_now())
    }

    pub(crate) fn set_cover(&self, cover: Cover) {
        self.replica().cover = cover;
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.replica().view.has_key(key)
    }

    pub(crate) fn removal_floor<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Option<Duration> {
        let replica = self.replica();
        keys.filter_map(|key| replica.removal_floor(key)).max()
    }

    /// Returns once each of `keys` that was deleted before `floor` is closed or gone here too.
    pub(crate) async fn catch_up_on<'a>(
        &self,
        mut keys: impl Iterator<Item = &'a str>,
        floor: Duration,
    ) -> Result<(), Unavailable> {
        let is_caught_up = {
            let replica = self.replica();
            keys.all(|key| replica.knows_removals_until(key, floor))
        };
        if is_caught_up {
            return Ok(());
        }
        self.sync_now().await
    }

    pub(crate) fn take_turns_with(&self, peers: Arc<dyn TableTurns>) {
        let _ = self.turns.set(peers);
    }

    pub(super) async fn take_turn(&self) -> Option<Box<dyn Send + Sync>> {
        let table_time = self.replica().table_time();
        let turns = self.turns.get().filter(|_| table_time >= LARGE_TABLE_TIME)?;
        Some(turns.clone().take(table_time / 2).await)
    }
}
