//! One key write, from taking the turn to telling the client. Success is judged by the database.

use std::{sync::Arc, time::Duration};

use hyper::StatusCode;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use super::{
    KeySafety, answer,
    request::{Operation, Write},
    rows::{self, KeyRows, Outcome},
    turn::{self, Before, RENEWAL_INTERVAL, Turn},
};
use crate::{
    control::Command,
    front::{
        jvm::{Call, CallError, UNTIL_IT_ANSWERS},
        reply::{self, Reply},
    },
    locks::{Hold, Reservation},
};

const TURN_PATIENCE: Duration = Duration::from_secs(20);
/// Replicas drop a deleted key within 2 s, so a create that follows a delete need not fail.
const HOLDOUT_PATIENCE: Duration = Duration::from_secs(3);

pub const OUTCOMES: [&str; 4] = ["verified", "refused", "shed", "in_doubt"];

/// Keeps a key closed. Once the JVM has been asked, dropping it unsettled leaves the JVM in doubt.
struct Closure<'a> {
    keys: &'a KeySafety,
    key: &'a str,
    generation: u64,
    unsettled: bool,
}

impl Drop for Closure<'_> {
    fn drop(&mut self) {
        let mut view = self.keys.view();
        if self.unsettled && view.jvm.generation == self.generation {
            view.jvm.doubted_key = Some(self.key.to_owned());
        }
        view.end_write();
        drop(view);
        self.keys.view_changed.notify_waiters();
    }
}

/// Everything that the JVM's call runs under.
struct Prepared<'a> {
    closure: Closure<'a>,
    table: Hold,
    writes_before: Option<u64>,
}

impl KeySafety {
    pub async fn write(self: &Arc<Self>, write: &Write, call: Call, place: Reservation) -> Reply {
        let (outcome, reply) = match self.take_turn(write).await {
            Err(reason) => ("shed", reply::try_elsewhere(&reason)),
            Ok((turn, before)) => {
                let local_turn = place.begin(write.operation.java_name());
                self.write_in_turn(write, call, turn, &before, local_turn).await
            }
        };
        self.metrics.count_write(write.operation, outcome);
        reply
    }

    async fn take_turn(&self, write: &Write) -> Result<(Turn<'_>, Before), String> {
        let (began, mut held_up_since) = (Instant::now(), None);
        loop {
            self.table_problem().map_or(Ok(()), Err)?;
            let tag = self.command(Command::Status).await?.map(|status| status.tag);
            let Some(turn) = Turn::take(&self.writer, &self.replica.id, tag.as_deref(), write).await? else {
                if began.elapsed() > TURN_PATIENCE {
                    return Err("other replicas have had the turn to write for too long".to_owned());
                }
                sleep(Duration::from_millis(fastrand::u64(5..30))).await;
                continue;
            };
            let before = match turn.record().await {
                Ok(before) => before,
                Err(error) => return Err(give_back(turn, error.to_string()).await),
            };
            if write.operation != Operation::Create
                || before.rows.count().is_some()
                || before.holdouts.is_empty()
            {
                return Ok((turn, before));
            }
            turn.release(false).await?;
            if held_up_since.get_or_insert_with(Instant::now).elapsed() > HOLDOUT_PATIENCE {
                return Err(format!(
                    "key {:?} was deleted, and these replicas have not dropped it yet: {}; try again once they \
                     have reached PostgreSQL, restarted or been deleted",
                    write.target.key,
                    before.holdouts.join(", ")
                ));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn write_in_turn(
        self: &Arc<Self>,
        write: &Write,
        call: Call,
        mut turn: Turn<'_>,
        before: &Before,
        local_turn: Hold,
    ) -> (&'static str, Reply) {
        // A write that has to fail gets no permit: after a failed load, Ranger would carry it out.
        let permitted = before.rows.count().is_some() != (write.operation == Operation::Create);
        if let Some(damage) =
            before.rows.damage().filter(|_| permitted && write.operation != Operation::Delete)
        {
            let reason = format!("key {:?} is damaged: {damage}; mend its rows first", write.target.key);
            let reason = give_back(turn, reason).await;
            return (
                "refused",
                reply::exception(StatusCode::INTERNAL_SERVER_ERROR, "java.io.IOException", &reason),
            );
        }
        let preparing = async {
            let prepared = self.renewing(&mut turn, false, self.prepare(write, before)).await??;
            self.permit(&turn, permitted).await?;
            Ok(prepared)
        };
        let mut prepared = match preparing.await {
            Ok(prepared) => prepared,
            Err(reason) => {
                let _ = self.command(Command::Revoke).await;
                return ("shed", reply::try_elsewhere(&give_back(turn, reason).await));
            }
        };

        prepared.closure.unsettled = true;
        let jvm = self.jvm.clone();
        let mut calling = tokio::spawn(async move { jvm.send(call, UNTIL_IT_ANSWERS).await });
        let answered = self.renewing(&mut turn, permitted, timeout(self.write_timeout, &mut calling)).await;
        let reply = if let Ok(Ok(answered)) = answered {
            answered.ok().and_then(Result::ok)
        } else {
            self.hold_until_answered(calling, [local_turn, prepared.table]);
            None
        };

        if let Some(reply) = &reply
            && let Some(rows) = self.verify(write, before, &turn, reply, prepared.writes_before).await
        {
            let verified = permitted && reply.status().is_success();
            if verified {
                self.view().jvm.wrote(&write.target, rows.versions());
            }
            // Should this fail, the lease runs out and a successor finds nothing to undo.
            let _ = turn.release(verified && write.operation == Operation::Delete).await;
            prepared.closure.unsettled = false;
            drop(prepared.closure);
            if verified && write.operation == Operation::Delete {
                self.wake_follower.notify_one();
            }
            return (if verified { "verified" } else { "refused" }, reply.clone());
        }
        drop(prepared.closure);
        let _ = self.command(Command::Reset).await;
        let recovered = turn::recover(&self.writer, turn.token(), false).await.ok().flatten();
        self.wake_follower.notify_one();
        let ours = recovered.filter(|recovered| permitted && recovered.set_aside <= before.set_aside);
        ("in_doubt", answer::after_repair(write, reply.as_ref(), ours.as_ref()))
    }

    async fn prepare<'a>(&'a self, write: &'a Write, before: &Before) -> Result<Prepared<'a>, String> {
        let key = &write.target.key;
        if before.fingerprint != self.status.lock().master_key_fingerprint {
            return Err("the database's master key is not the one that this KMS started with".to_owned());
        }
        if !self.view().jvm.agrees_with(key, &before.rows) {
            self.catch_up().await?;
        }
        let table = self.lock_table(write.operation.java_name()).await?;
        // Found now, a dropped flow delays this write alone. Found by the JVM, it stalls every decrypt.
        self.command(Command::Prove).await?;
        let writes_before = self.command(Command::Revoke).await?.map(|status| status.writes);
        let closure = {
            let mut view = self.view();
            if !view.jvm.agrees_with(key, &before.rows) {
                return Err(format!("this replica's KMS has not caught up with key {key:?}"));
            }
            view.begin_write(key);
            Closure { keys: self, key, generation: view.jvm.generation, unsettled: false }
        };
        self.drain(key).await?;
        Ok(Prepared { closure, table, writes_before })
    }

    async fn permit(&self, turn: &Turn<'_>, permitted: bool) -> Result<(), String> {
        if permitted {
            self.command(Command::Permit { until: turn.permit_until }).await?;
        }
        Ok(())
    }

    /// A renewal is never cut short, so no permit can reach the relay after this returns.
    async fn renewing<T>(
        &self,
        turn: &mut Turn<'_>,
        permitted: bool,
        work: impl Future<Output = T>,
    ) -> Result<T, String> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(done) = timeout(RENEWAL_INTERVAL, &mut work).await {
                return Ok(done);
            }
            turn.renew().await?;
            self.permit(turn, permitted).await?;
        }
    }

    /// The key's rows, if they are exactly what the JVM's reply claims.
    async fn verify(
        &self,
        write: &Write,
        before: &Before,
        turn: &Turn<'_>,
        reply: &Reply,
        writes_before: Option<u64>,
    ) -> Option<KeyRows> {
        let tried_to_write =
            self.command(Command::Revoke).await.ok()?.map(|status| status.writes) != writes_before;
        let (after, set_aside) = turn.stored().await.ok()?;
        let agrees = match rows::outcome(write.operation, &before.rows, &after) {
            Outcome::Complete => reply.status().is_success() && set_aside <= before.set_aside,
            Outcome::Unchanged => !tried_to_write && answer::is_plain_refusal(reply),
            Outcome::Overtaken | Outcome::Partial(_) => false,
        };
        agrees.then_some(after)
    }

    /// The other pods move on, but this JVM is still inside the write, and the hold has to show it.
    fn hold_until_answered(
        self: &Arc<Self>,
        calling: JoinHandle<Result<Reply, CallError>>,
        holds: [Hold; 2],
    ) {
        self.view().jvm.owes_answer = true;
        let keys = self.clone();
        tokio::spawn(async move {
            let _ = calling.await;
            keys.view().jvm.owes_answer = false;
            drop(holds);
        });
    }
}

async fn give_back(turn: Turn<'_>, reason: String) -> String {
    // Should this fail, the lease runs out.
    let _ = turn.release(false).await;
    reason
}
