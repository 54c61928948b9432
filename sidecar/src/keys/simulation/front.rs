//! Runs the product's own machines, as `driver` does, against the model.

use std::time::Duration;

use super::{
    pod::{Asked, Front, Pod, Progress, Role, Task, TaskState, Work},
    postgres::Mode,
    world::{Checked, Late, World},
};
use crate::{
    keys::{
        Unavailable,
        protocol::{
            Answer, Directives, Effect, Flow, Gate, History, KeyWrite, Leave, Machine, Next, POLL_INTERVAL,
            Record, Replica, Response, Sync, Value, View, WriteEnd,
        },
        request::{Operation, Write},
    },
    kms::{health::Condition, route::KeyUse},
};

const WRITE_TIMEOUT: Duration = Duration::from_secs(8);

impl World {
    pub fn start_front(&mut self, pod: usize) {
        let seed = self.next_number();
        let Pod { name, journal, front, jvm, .. } = &mut self.pods[pod];
        if let Some(jvm) = jvm {
            jvm.facts.journal_lost |= journal.is_none();
        }
        let mut view = match journal.replace(Vec::new()) {
            Some(records) => View::restore(records),
            None => View::new(History::Lost),
        };
        view.rules.without = self.without;
        *front = Some(Front {
            replica: Replica::new(name.clone(), WRITE_TIMEOUT, view, seed, self.now),
            frozen: false,
            saw_jvm_down: false,
            changes: 0,
            next_sync_at: self.now,
            tasks: [None, None, None],
            table_lock: None,
            call: None,
            stopping: false,
            started_step: self.steps,
            synced_from_step: 0,
        });
        self.observe_jvm(pod);
    }

    /// Whatever it had sent is still on its way.
    pub fn kill_front(&mut self, pod: usize) {
        let Some(front) = self.pods[pod].front.take() else { return };
        let relay = self.pods[pod].relay_instance();
        let Some(jvm) = &mut self.pods[pod].jvm else { return };
        for task in front.tasks.into_iter().flatten() {
            match (task.work, task.state) {
                (Work::Forwarded(key_use, Some((instance, found))), _) if instance == jvm.instance => {
                    jvm.ranger.cache(&key_use, found)
                }
                (_, TaskState::Awaiting { effect: Effect::Sql(statement), .. }) => {
                    self.late.push(Late::Front { pod, statement })
                }
                // Nothing can tell the next front that this write was never sent.
                (
                    Work::Write { material, .. },
                    TaskState::Awaiting { effect: Effect::SendWrite { .. }, .. },
                ) => {
                    jvm.facts.asked = Some(Asked {
                        write: material,
                        relay,
                        progress: Progress::Unfinished,
                        answer_missed: true,
                    });
                }
                _ => {}
            }
        }
        if let Some(asked) = jvm.facts.asked.as_mut().filter(|_| front.call.is_some()) {
            asked.answer_missed = true;
        }
    }

    /// What the health check and the state's lock do.
    pub fn observe_jvm(&mut self, pod: usize) {
        let Pod { front: Some(front), jvm, .. } = &mut self.pods[pod] else { return };
        if front.frozen {
            return;
        }
        match jvm {
            Some(jvm) => front.replica.view.jvm_listens_as(&jvm.instance.to_string()),
            None if !front.saw_jvm_down => front.replica.view.jvm_stopped(),
            None => {}
        }
        front.saw_jvm_down = jvm.is_none();
        front.replica.kms_condition = match jvm {
            Some(jvm) if jvm.frozen => Condition::Wedged,
            Some(_) => Condition::Serving,
            None => Condition::Down,
        };
        if front.call.is_some_and(|(instance, _)| jvm.as_ref().is_none_or(|jvm| jvm.instance != instance)) {
            self.end_call(pod, Answer::Missed);
        }
        self.save(pod);
    }

    fn save(&mut self, pod: usize) {
        let Pod { front: Some(front), journal, .. } = &mut self.pods[pod] else { return };
        for record in front.replica.view.take_records() {
            if let Some(journal) = journal {
                if record == Record::Clear {
                    journal.clear();
                }
                journal.push(record);
            }
        }
        if std::mem::take(&mut front.replica.syncs.wanted) {
            front.next_sync_at = Duration::ZERO;
        }
    }

    pub fn end_call(&mut self, pod: usize, answer: Answer) {
        let Some(front) = &mut self.pods[pod].front else { return };
        let Some((_, generation)) = front.call.take() else { return };
        front.replica.view.write_answered(generation, answer);
        front.changes += 1;
        self.save(pod);
    }

    fn begin(&mut self, pod: usize, role: Role, work: Work) -> bool {
        self.observe_jvm(pod);
        let began_step = self.steps;
        let Some(front) = self.pods[pod].running_front() else { return false };
        let is_taken = front.task(role).is_some() || role == Role::Writer && front.call.is_some();
        let is_turned_away = front.stopping || front.replica.kms_condition != Condition::Serving;
        if is_taken || is_turned_away && matches!(work, Work::Write { .. } | Work::Gate(..)) {
            return false;
        }
        *front.task(role) = Some(Task { work, state: TaskState::Ready(Ok(Value::Nothing)), began_step });
        true
    }

    pub fn begin_write(&mut self, pod: usize, write: Write) -> bool {
        let (machine, material) = (KeyWrite::new(write.clone()).into(), self.next_number().cast_signed());
        self.begin(pod, Role::Writer, Work::Write { machine, write, material, connected_to: None })
    }

    pub fn begin_request(&mut self, pod: usize, key_use: KeyUse) -> bool {
        self.begin(pod, Role::Request, Work::Gate(Gate::new([key_use.clone()]).into(), key_use))
    }

    /// Whether `peer` would take a request for `key` from `sender` without a sync.
    pub fn may_hand_off(&self, sender: usize, peer: usize, key: &str) -> bool {
        let Some((sender, peer)) = self.pods[sender].front.as_ref().zip(self.pods[peer].front.as_ref())
        else {
            return false;
        };
        sender.replica.removal_floor(key).is_none_or(|floor| peer.replica.knows_removals_until(key, floor))
    }

    fn begin_own_work(&mut self, pod: usize, role: Role) -> bool {
        let now = self.now;
        let Some(front) = self.pods[pod].running_front() else { return false };
        match role {
            Role::Follower if now >= front.next_sync_at => {
                front.next_sync_at = Duration::MAX;
                let directives = Directives { pinned_master_key: Ok(None), gone_replicas: Vec::new() };
                self.begin(pod, role, Work::Sync(Sync::new(directives).into()))
            }
            Role::Writer if front.stopping && front.task(Role::Request).is_none() => {
                self.begin(pod, role, Work::Leave(Leave::default()))
            }
            _ => false,
        }
    }

    pub fn step_task(&mut self, pod: usize, role: Role) -> Checked<bool> {
        let Some(front) = self.pods[pod].running_front() else { return Ok(false) };
        if front.task(role).is_none() {
            return Ok(self.begin_own_work(pod, role));
        }
        self.observe_jvm(pod);
        let mut task = self.front(pod).task(role).take().unwrap();
        match task.state {
            TaskState::Ready(_) if matches!(task.work, Work::Forwarded(..)) => return self.serve(pod, task),
            TaskState::Ready(response) => {
                let Some(effect) = self.step_machine(pod, role, &mut task.work, response, task.began_step)?
                else {
                    self.end_task(pod, role, task.work, task.began_step);
                    return Ok(true);
                };
                let front = self.front(pod);
                front.changes += u64::from(!matches!(effect, Effect::WaitForChange { .. }));
                let changes = front.changes;
                task.state = TaskState::Awaiting { effect, since: self.now, changes };
            }
            TaskState::Awaiting { ref effect, since, changes } => {
                let Some(response) = self.perform(pod, role, &mut task.work, effect, since, changes) else {
                    *self.front(pod).task(role) = Some(task);
                    return Ok(false);
                };
                task.state = TaskState::Ready(response);
            }
        }
        *self.front(pod).task(role) = Some(task);
        Ok(true)
    }

    pub fn front(&mut self, pod: usize) -> &mut Front {
        self.pods[pod].front.as_mut().unwrap()
    }

    /// `None` once the machine is done.
    fn step_machine(
        &mut self,
        pod: usize,
        role: Role,
        work: &mut Work,
        response: Response,
        began_step: u64,
    ) -> Checked<Option<Effect>> {
        fn split<T>(flow: Flow<T>) -> Result<Effect, Result<T, Unavailable>> {
            match flow {
                Ok(Next::Do(effect)) => Ok(effect),
                Ok(Next::Done(output)) => Err(Ok(output)),
                Err(error) => Err(Err(error)),
            }
        }
        let now = self.now;
        let replica = &mut self.front(pod).replica;
        let effect = match work {
            Work::Sync(machine) => match split(machine.step(replica, now, response)) {
                Ok(effect) => Some(effect),
                Err(end) => {
                    if end.is_ok() {
                        self.front(pod).synced_from_step = began_step;
                    }
                    None
                }
            },
            Work::Leave(machine) => split(machine.step(replica, now, response)).ok(),
            Work::Gate(machine, key_use) => match split(machine.step(replica, now, response)) {
                Ok(effect) => Some(effect),
                Err(Ok(())) => {
                    if let Some(jvm) = &mut self.pods[pod].jvm {
                        jvm.facts.requested_keys.insert(key_use.key.clone());
                    }
                    *work = Work::Forwarded(key_use.clone(), None);
                    None
                }
                Err(Err(error)) => {
                    self.outcomes.push(Err(error.to_string()));
                    None
                }
            },
            Work::Write { machine, write, material, .. } => match split(machine.step(replica, now, response))
            {
                Ok(effect) => Some(effect),
                Err(end) => {
                    replica.view.end_write();
                    self.tell_client(pod, write, *material, &end)?;
                    None
                }
            },
            Work::Forwarded(..) => unreachable!("{role:?} has no machine"),
        };
        self.save(pod);
        let has_refused_all_along =
            matches!(self.database.mode, Mode::ReadOnly | Mode::Full | Mode::OutOfConnections)
                && self.mode_since < began_step;
        if matches!(effect, Some(Effect::SendWrite { .. })) && has_refused_all_along {
            return Err(format!("a write reaches the JVM though the database is {:?}", self.database.mode));
        }
        Ok(effect)
    }

    fn end_task(&mut self, pod: usize, role: Role, work: Work, began_step: u64) {
        let now = self.now;
        let front = self.front(pod);
        front.changes += 1;
        front.table_lock.take_if(|holder| *holder == role);
        match work {
            Work::Sync(_) => front.next_sync_at = front.next_sync_at.min(now + POLL_INTERVAL),
            Work::Leave(_) => self.kill_front(pod),
            Work::Forwarded(..) => {
                *front.task(role) =
                    Some(Task { work, state: TaskState::Ready(Ok(Value::Nothing)), began_step })
            }
            Work::Write { .. } | Work::Gate(..) => {}
        }
    }

    fn tell_client(
        &mut self,
        pod: usize,
        write: &Write,
        material: i64,
        end: &Result<WriteEnd, Unavailable>,
    ) -> Checked {
        let (key, name) = (&write.target.key, self.pods[pod].name.clone());
        if let Err(reason) = end
            && self.pods[pod]
                .jvm
                .as_ref()
                .and_then(|jvm| jvm.facts.asked.as_ref())
                .is_some_and(|asked| asked.write == material)
        {
            return Err(format!("{name} says that a write never started, and its JVM was asked: {reason}"));
        }
        if !matches!(end, Ok(WriteEnd::Verified | WriteEnd::Recovered { .. })) {
            self.outcomes.push(Err(format!("{end:?}")));
            return Ok(());
        }
        self.outcomes.push(Ok(()));
        if write.operation == Operation::Delete {
            self.promise.delete_acknowledged(material, self.steps, pod);
        } else {
            self.promise.acknowledged(key, material, &name);
        }
        self.promise.check(&self.database, self.steps)
    }

    fn serve(&mut self, pod: usize, mut task: Task) -> Checked<bool> {
        let Work::Forwarded(key_use, found) = &mut task.work else { unreachable!() };
        let instance = self.pods[pod].jvm.as_ref().map(|jvm| jvm.instance);
        let is_frozen = self.pods[pod].jvm.as_ref().is_some_and(|jvm| jvm.frozen);
        let mut outcome = Err("the JVM has no such key, or is gone".to_owned());
        if !is_frozen && instance.is_some() {
            match found.take() {
                Some((found_by, material)) if Some(found_by) == instance => {
                    self.jvm(pod).ranger.cache(key_use, material.clone());
                    self.promise.used(key_use, material, &self.pods[pod].name, task.began_step)?;
                    outcome = Ok(());
                }
                Some(_) => {}
                None => {
                    if self.jvm(pod).ranger.find(key_use).is_none() {
                        self.load(pod);
                    }
                    let jvm = self.jvm(pod);
                    jvm.facts.requested_keys.insert(key_use.key.clone());
                    *found = instance.zip(jvm.ranger.find(key_use));
                }
            }
        }
        if is_frozen || found.is_some() && instance.is_some() {
            *self.front(pod).task(Role::Request) = Some(task);
            return Ok(!is_frozen);
        }
        self.outcomes.push(outcome);
        let front = self.front(pod);
        front.changes += u64::from(front.replica.view.end_use(std::slice::from_ref(key_use)));
        Ok(true)
    }
}
