//! Clears up after writers and replicas that have stopped, and gets a JVM in doubt restarted.

use kms_common::config::GONE_REPLICAS_FILE;
use tokio::time::Instant;

use super::{Follower, Setback};
use crate::keys::{
    replica::{Census, RESTART_SLOT, Replica},
    turn,
};

impl Follower {
    /// Only the operator can tell a pod that is gone from one that is cut off and still serving.
    pub(super) async fn forget_gone_replicas(&self) -> Result<(), Setback> {
        let Some(state_dir) = &self.keys.state_dir else { return Ok(()) };
        let listed = std::fs::read_to_string(state_dir.join(GONE_REPLICAS_FILE)).unwrap_or_default();
        let registered = self.keys.status.lock().replicas.clone();
        let is_news = |id: &&str| *id != self.keys.replica.id && registered.iter().any(|known| known == id);
        let gone: Vec<_> = listed.lines().filter(is_news).collect();
        if !gone.is_empty() {
            Replica::forget(&self.database, &gone).await?;
        }
        Ok(())
    }

    pub(super) async fn settle_turn_and_doubt(&self, census: &Census) -> Result<(), Setback> {
        let (loaded, writing, seen_starting) = {
            let view = self.keys.view();
            (view.jvm.loaded, view.is_writing(), view.jvm.generation > 0)
        };
        if let Some(turn) = &census.turn {
            // Ours before we have served: the front before us died in mid-write.
            let inherited = turn.ours && !loaded;
            if turn.expired || inherited && !writing {
                turn::recover(&self.database, turn.token, !inherited).await?;
                self.keys.wake_follower.notify_one();
            }
            if inherited {
                return Err(Setback::Behind("an interrupted write is being settled".to_owned()));
            }
        }
        match &census.doubted_key {
            Some(_) if seen_starting && !loaded => self.keys.replica.register(&self.database).await?,
            Some(key) => drop(self.keys.view().jvm.doubted_key.get_or_insert_with(|| key.clone())),
            None => {}
        }
        Ok(())
    }

    pub(super) async fn seek_restart(&self) -> Result<(), Setback> {
        let (reason, generation, loaded) = {
            let view = self.keys.view();
            (
                view.jvm.restart_reason().filter(|_| !view.jvm.owes_answer),
                view.jvm.generation,
                view.jvm.loaded,
            )
        };
        let slot = self.keys.status.lock().restart_slot;
        let wanted = reason.is_some() && slot.is_none_or(|(held_for, _)| held_for != generation);
        // The kubelet may wait minutes before it starts a JVM again, and no other may stop meanwhile.
        let running_out = slot.is_some_and(|(_, until)| until < Instant::now() + RESTART_SLOT / 2);
        let until = Instant::now() + RESTART_SLOT;
        if (wanted || running_out && (reason.is_some() || !loaded))
            && self.keys.replica.take_restart_slot(&self.database).await?
        {
            if let Some(reason) = reason {
                tracing::warn!("the KMS must restart: {reason}");
            }
            self.keys.status.lock().restart_slot = Some((generation, until));
        }
        Ok(())
    }
}
