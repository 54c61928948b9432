//! One key write, from taking the lease to telling the client. The database decides whether it succeeded.

mod acquire;

use std::time::Duration;

use self::acquire::{Acquire, Acquired};
use super::{
    Answer, Before, Effect, Finish, Flow, LEASE_DURATION, Lease, Machine, Next, Replica, Response, Statement,
    Trust, Value, go,
    load::TABLE_TIMEOUT,
    recovery::{Recovered, Recovery},
    refresh::DRAIN_TIMEOUT,
    replica::SyncRequest,
    rule::Rule,
    trust::{AskedWrite, Ruling},
};
use crate::{
    control::{self, Command},
    keys::{
        Unavailable,
        request::{Operation, Write},
        rows::{self, Outcome},
    },
    kms::health::Condition,
};

/// The relay's permit ends this long before the lease does.
const PERMIT_MARGIN: Duration = Duration::from_millis(500);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// A flow that was alive this long ago is taken to be alive.
const PROOF_LIFETIME: Duration = Duration::from_secs(1);
/// For all that is done under the lease before the JVM is asked.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(15);

/// Fails only if the JVM was never asked.
pub(in crate::keys) struct KeyWrite {
    write: Write,
    step: Step,
    lease: Lease,
    before: Before,
    /// When the statement that last extended the lease was sent, which errs on the short side.
    extended_at: Duration,
    renew_at: Duration,
    /// The relay that the lease names, and when it last proved the JVM's sessions.
    relay: Option<control::Status>,
    proven_at: Duration,
    generation: u64,
    stage: Stage,
    deadline: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::keys) enum WriteEnd {
    /// The JVM's own reply is right.
    Verified,
    Refused,
    /// It is whole in the database whatever the JVM said, and a retry would be told "already exists".
    Recovered {
        versions: i64,
    },
    Damaged(&'static str),
    OutcomeUnknown,
}

/// How far the preparation has come. The lease is renewed between any two steps.
#[derive(Clone, Copy)]
enum Stage {
    Comparing,
    Syncing(SyncRequest),
    Locking(Duration),
    Draining(Duration),
    Connected,
    Asked,
}

enum Step {
    Acquiring(Box<Acquire>),
    Waiting,
    Renewing(Duration),
    Locking,
    Proving,
    Connecting,
    Permitting,
    /// Before the JVM was asked: the permit is ended, and then the lease.
    Withdrawing(Unavailable),
    Revoking,
    Verifying(Duration),
    Resetting,
    Recovering(Recovery),
    Releasing(Result<WriteEnd, Unavailable>),
}

impl Machine for KeyWrite {
    type Output = WriteEnd;

    fn step(&mut self, replica: &mut Replica, now: Duration, response: Response) -> Flow<WriteEnd> {
        // At every step, so that the time noted is after the rows went, however the write ends.
        if self.write.operation == Operation::Delete && matches!(self.stage, Stage::Asked) {
            replica.removals.note(self.lease.key.clone(), now);
        }
        match std::mem::replace(&mut self.step, Step::Waiting) {
            Step::Acquiring(mut acquire) => match acquire.step(replica, now, response)? {
                Next::Do(effect) => go(&mut self.step, Step::Acquiring(acquire), effect),
                Next::Done(acquired) => self.begin(replica, now, acquired),
            },
            Step::Withdrawing(reason) if response.is_ok() => self.release(replica, Err(reason)),
            // The permit may be live, so the lease has to run out.
            Step::Withdrawing(reason) => Err(reason),
            Step::Revoking => self.verify_answer(replica, now, value!(response, Relay)),
            Step::Verifying(sent) => self.verify_rows(replica, sent, response),
            Step::Resetting if response.is_err() => Ok(Next::Done(WriteEnd::OutcomeUnknown)),
            Step::Resetting => {
                self.step = Step::Recovering(Recovery::new(self.lease.token, false));
                self.step(replica, now, Ok(Value::Nothing))
            }
            Step::Recovering(mut recovery) => match recovery.step(replica, now, response) {
                Ok(Next::Do(effect)) => go(&mut self.step, Step::Recovering(recovery), effect),
                Ok(Next::Done(Some(recovered))) => Ok(Next::Done(self.after_recovery(&recovered))),
                Ok(Next::Done(None)) | Err(_) => Ok(Next::Done(WriteEnd::OutcomeUnknown)),
            },
            // Should this have failed, the lease runs out and a successor finds nothing to undo.
            Step::Releasing(end) => {
                replica.syncs.wanted |= self.write.operation == Operation::Delete;
                end.map(Next::Done)
            }
            step if matches!(self.stage, Stage::Asked) => self.await_answer(replica, now, &step, &response),
            step => self.prepare(replica, now, &step, response).or_else(|reason| {
                replica.view.end_write();
                if !matches!(self.stage, Stage::Connected) {
                    return self.release(replica, Err(reason));
                }
                go(&mut self.step, Step::Withdrawing(reason), Command::Revoke)
            }),
        }
    }
}

/// Before the JVM is asked.
impl KeyWrite {
    pub fn new(write: Write) -> Self {
        Self {
            step: Step::Acquiring(Box::new(Acquire::new(write.clone()))),
            write,
            lease: Lease::default(),
            before: Before::default(),
            extended_at: Duration::ZERO,
            renew_at: Duration::ZERO,
            relay: None,
            proven_at: Duration::ZERO,
            generation: 0,
            stage: Stage::Comparing,
            deadline: Duration::ZERO,
        }
    }

    fn begin(&mut self, replica: &mut Replica, now: Duration, acquired: Acquired) -> Flow<WriteEnd> {
        Acquired {
            lease: self.lease,
            before: self.before,
            taken_at: self.extended_at,
            relay: self.relay,
            proven_at: self.proven_at,
        } = acquired;
        self.renew_at = self.extended_at + RENEWAL_INTERVAL;
        self.deadline = now + PREPARE_TIMEOUT + replica.table_time();
        self.generation = replica.view.generation();
        let adds_a_version = self.can_succeed() && self.write.operation != Operation::Delete;
        if let Some(damage) = self.before.stored.rows.damage().filter(|_| adds_a_version) {
            return self.release(replica, Ok(WriteEnd::Damaged(damage)));
        }
        if self.before.fingerprint.as_ref() != replica.master_key_fingerprint() {
            return self.release(replica, Err(Unavailable::MasterKeyChanged));
        }
        self.step(replica, now, Ok(Value::Nothing))
    }

    /// A write that has to fail gets no permit: after a failed load, Ranger would carry it out.
    fn can_succeed(&self) -> bool {
        self.before.stored.rows.count().is_some() != (self.write.operation == Operation::Create)
    }

    fn prepare(
        &mut self,
        replica: &mut Replica,
        now: Duration,
        step: &Step,
        response: Response,
    ) -> Flow<WriteEnd> {
        if replica.view.generation() != self.generation {
            return Err(Condition::Starting.into());
        }
        match *step {
            Step::Renewing(sent) => {
                response?;
                self.extended_at = sent;
            }
            Step::Locking if value!(response.clone(), Flag)? => {
                self.check_agrees(replica)?;
                replica.view.begin_write(&self.lease.key);
                self.stage = Stage::Draining(now + DRAIN_TIMEOUT + replica.table_time());
            }
            Step::Proving => {
                self.same_relay(response)?;
                self.proven_at = now;
            }
            Step::Connecting => {
                response?;
                self.stage = Stage::Connected;
            }
            Step::Permitting => {
                let relay = self.same_relay(response).or_else(|error| match error {
                    Unavailable::RelayRestarted if !replica.view.rules.has(Rule::PermitOneRelay) => Ok(None),
                    error => Err(error),
                })?;
                // A permit that lapsed before its first renewal would fail a sound JVM's write.
                if now < self.renew_at {
                    return self.ask(replica, now, relay);
                }
            }
            _ => {}
        }
        if now >= self.deadline {
            return Err(Unavailable::SlowPreparation);
        }
        if now >= self.renew_at {
            return self.renew(now);
        }
        self.next_preparation(replica, now)
    }

    fn next_preparation(&mut self, replica: &mut Replica, now: Duration) -> Flow<WriteEnd> {
        let (view, key) = (&replica.view, &self.lease.key);
        if matches!(self.stage, Stage::Comparing)
            && (!view.agrees_with(key, &self.before.stored.rows) || view.may_hold_half_write(key))
        {
            self.stage = Stage::Syncing(replica.request_sync(now)?);
        }
        match self.stage {
            Stage::Syncing(request) if !replica.has_synced(request, now)? => self.wait(request.deadline),
            Stage::Comparing | Stage::Syncing(_) => {
                self.stage = Stage::Locking(now + TABLE_TIMEOUT + replica.table_time());
                self.next_preparation(replica, now)
            }
            Stage::Locking(deadline) if now >= deadline => Err(Unavailable::TableBusy),
            Stage::Locking(deadline) => {
                let (holder, until) = (self.write.operation.java_name(), deadline.min(self.renew_at));
                go(&mut self.step, Step::Locking, Effect::LockTable { holder, will_load: false, until })
            }
            Stage::Draining(deadline) if replica.view.must_drain(&self.lease.key) => {
                if now >= deadline {
                    return Err(Unavailable::KeyInUse(self.lease.key.clone()));
                }
                self.wait(deadline)
            }
            Stage::Draining(_) if now > self.proven_at + PROOF_LIFETIME => {
                go(&mut self.step, Step::Proving, Command::Prove)
            }
            Stage::Draining(_) => go(&mut self.step, Step::Connecting, Effect::ConnectToKms),
            Stage::Connected | Stage::Asked => self.permit(replica),
        }
    }

    fn check_agrees(&self, replica: &Replica) -> Result<(), Unavailable> {
        replica.view.check_trust()?;
        if replica.view.agrees_with(&self.lease.key, &self.before.stored.rows) {
            return Ok(());
        }
        Err(Unavailable::KeyBehind(self.lease.key.clone()))
    }

    /// A successor ends only the backends that the lease names.
    fn same_relay(&self, response: Response) -> Result<Option<control::Status>, Unavailable> {
        let relay = value!(response, Relay)?;
        if relay.as_ref().map(|relay| &relay.tag) != self.relay.as_ref().map(|relay| &relay.tag) {
            return Err(Unavailable::RelayRestarted);
        }
        Ok(relay)
    }

    fn wait(&mut self, deadline: Duration) -> Flow<WriteEnd> {
        go(&mut self.step, Step::Waiting, Effect::WaitForChange { until: deadline.min(self.renew_at) })
    }

    fn renew(&mut self, now: Duration) -> Flow<WriteEnd> {
        self.renew_at = now + RENEWAL_INTERVAL;
        go(&mut self.step, Step::Renewing(now), Statement::RenewLease(self.lease.clone()))
    }

    fn permit(&mut self, replica: &Replica) -> Flow<WriteEnd> {
        let rules = replica.view.rules;
        let mut until = self.extended_at + LEASE_DURATION.saturating_sub(PERMIT_MARGIN);
        if !rules.has(Rule::PermitEndsWithLease) {
            until = Duration::MAX;
        }
        let instance =
            self.relay.as_ref().and_then(|relay| relay.instance).filter(|_| rules.has(Rule::PermitOneRelay));
        let command = match instance {
            _ if !self.can_succeed() => Command::Revoke,
            Some(instance) => Command::PermitIf { instance, until },
            None => Command::Permit { until },
        };
        go(&mut self.step, Step::Permitting, command)
    }

    fn ask(
        &mut self,
        replica: &mut Replica,
        now: Duration,
        relay_before: Option<control::Status>,
    ) -> Flow<WriteEnd> {
        self.check_agrees(replica)?;
        replica.view.jvm.trust = Trust::Unverified(AskedWrite {
            key: self.lease.key.clone(),
            operation: self.write.operation,
            answer: Answer::Awaited,
            set_aside_before: self.before.stored.set_aside,
            relay_before,
        });
        (self.stage, self.deadline) = (Stage::Asked, now + replica.write_time_limit());
        go(&mut self.step, Step::Waiting, Effect::SendWrite { generation: self.generation })
    }

    fn release(&mut self, replica: &mut Replica, end: Result<WriteEnd, Unavailable>) -> Flow<WriteEnd> {
        replica.view.end_write();
        let deleted = end == Ok(WriteEnd::Verified) && self.write.operation == Operation::Delete;
        let finish = Statement::FinishLease(self.lease.clone(), Finish { deleted, recovered: None });
        go(&mut self.step, Step::Releasing(end), finish)
    }
}

/// Once the JVM has been asked.
impl KeyWrite {
    /// `None` if the JVM that was asked is gone.
    fn asked<'a>(&self, replica: &'a Replica) -> Option<&'a AskedWrite> {
        match &replica.view.jvm.trust {
            Trust::Unverified(write) if replica.view.generation() == self.generation => Some(write),
            _ => None,
        }
    }

    /// A renewal that fails is no reason to give up: the permit ends by itself, and the JVM may be done.
    fn await_answer(
        &mut self,
        replica: &mut Replica,
        now: Duration,
        step: &Step,
        response: &Response,
    ) -> Flow<WriteEnd> {
        let Some(answer) = self.asked(replica).map(|write| write.answer) else {
            return self.give_up(replica);
        };
        if answer != Answer::Awaited {
            return go(&mut self.step, Step::Revoking, Command::Revoke);
        }
        if now >= self.deadline || matches!(response, Err(Unavailable::LeaseLost)) {
            return self.give_up(replica);
        }
        match *step {
            Step::Renewing(sent) if response.is_ok() => {
                self.extended_at = sent;
                self.permit(replica)
            }
            _ if now >= self.renew_at => self.renew(now),
            _ => self.wait(self.deadline),
        }
    }

    fn verify_answer(
        &mut self,
        replica: &mut Replica,
        now: Duration,
        relay: Result<Option<control::Status>, Unavailable>,
    ) -> Flow<WriteEnd> {
        let (Some(write), Ok(relay)) = (self.asked(replica), relay) else { return self.give_up(replica) };
        let (answer, ruling) = (write.answer, write.by_answer(relay.as_ref(), replica.view.rules));
        replica.view.rule_on_write(ruling);
        match (ruling, answer) {
            (Ruling::Harmless, _) => self.release(replica, Ok(WriteEnd::Refused)),
            (_, Answer::Success) => {
                go(&mut self.step, Step::Verifying(now), Statement::ReadStored(self.lease.clone()))
            }
            _ => self.give_up(replica),
        }
    }

    fn verify_rows(
        &mut self,
        replica: &mut Replica,
        read_at: Duration,
        response: Response,
    ) -> Flow<WriteEnd> {
        let Ok(stored) = value!(response, Stored) else {
            // The permit has ended, and a sync will settle the write once the database answers.
            replica.view.end_write();
            replica.syncs.wanted = true;
            return Ok(Next::Done(WriteEnd::OutcomeUnknown));
        };
        let outcome = rows::outcome(self.write.operation, &self.before.stored.rows, &stored.rows);
        let is_exact = outcome == Outcome::Complete && self.is_ours(stored.set_aside);
        if !is_exact && replica.view.rules.has(Rule::VerifyRows) {
            return self.give_up(replica);
        }
        if self.asked(replica).is_some() {
            replica.view.rule_on_write(Ruling::Stored);
            replica.view.wrote(&self.write.target, stored.rows.versions(), read_at);
        }
        self.release(replica, Ok(WriteEnd::Verified))
    }

    /// If the guard has refused a row meanwhile, those that are stored are another writer's.
    fn is_ours(&self, set_aside: i64) -> bool {
        self.can_succeed() && set_aside <= self.before.stored.set_aside
    }

    /// The write stays unverified, and its key closed, until a sync has read the verdict.
    fn give_up(&mut self, replica: &mut Replica) -> Flow<WriteEnd> {
        replica.view.end_write();
        replica.syncs.wanted = true;
        go(&mut self.step, Step::Resetting, Command::Reset)
    }

    fn after_recovery(&self, Recovered { outcome, stored }: &Recovered) -> WriteEnd {
        match (self.write.operation, outcome) {
            _ if !self.is_ours(stored.set_aside) => WriteEnd::OutcomeUnknown,
            (_, Outcome::Complete) | (Operation::Delete, Outcome::Partial(_)) => {
                WriteEnd::Recovered { versions: stored.rows.count().unwrap_or(0) }
            }
            _ => WriteEnd::OutcomeUnknown,
        }
    }
}

#[cfg(test)]
mod tests;
