//! What a front that has peers needs to know of the token store.

use std::time::Duration;

use super::{Token, TokenManager, Unavailable, rules};
use crate::control::monotonic_now;

/// Three heartbeats.
const CURRENT_WITHIN: Duration = Duration::from_secs(3);
/// A healthy ensemble answers well within this.
const SILENT_AFTER: Duration = Duration::from_millis(200);
/// A flow that answered this long ago needs no proof, so a busy front pays for none.
const PROOF_LIFETIME: Duration = Duration::from_millis(10);

impl TokenManager {
    pub(crate) fn is_connected(&self) -> bool {
        self.shared.store().is_ok()
    }

    pub(crate) fn is_current(&self) -> bool {
        self.shared.store().is_ok_and(|store| store.unanswered_for() < SILENT_AFTER)
            && self.shared.cache.staleness() < CURRENT_WITHIN
    }

    /// Changes nothing in the store.
    pub(crate) async fn prove_alive(&self, time_limit: Duration) -> Result<(), Unavailable> {
        let store = self.shared.store()?;
        if store.has_answered_within(PROOF_LIFETIME) {
            return Ok(());
        }
        Ok(store.sync_within(time_limit).await?)
    }

    /// None for a token that is still stored as far as this replica knows, since no peer can revive that.
    pub(crate) fn removal_floor(&self, token: &Token) -> Option<Duration> {
        let sequence = token.identifier().sequence;
        let stored = self.shared.cache.watched(sequence);
        if stored.is_some_and(|stored| rules::check_is_stored(token, &stored.value).is_ok()) {
            return None;
        }
        self.shared.removals.lock().floor(&sequence)
    }

    /// Returns once the cache shows a cancellation of `token` that was made before `floor`.
    pub(crate) async fn catch_up_on(&self, token: &Token, floor: Duration) -> Result<(), Unavailable> {
        if self.shared.cache.staleness() <= monotonic_now().saturating_sub(floor) {
            return Ok(());
        }
        self.shared.look_up(token).await.map(drop)
    }

    /// `false` too if its master key is not known here.
    pub(crate) fn is_forged(&self, token: &Token) -> bool {
        self.shared.keys.signed(token) == Some(false)
    }

    pub(crate) fn was_removed(&self, token: &Token) -> bool {
        self.shared.removals.lock().learned_at(&token.identifier().sequence).is_some()
    }

    /// For a token that has just been refused: whether it is a real one that is no longer stored.
    pub(crate) fn is_gone(&self, token: &Token) -> bool {
        let is_cached = self.shared.cache.with(token.identifier().sequence, |_| ()).is_some();
        self.shared.keys.signed(token) == Some(true) && !is_cached
    }
}
