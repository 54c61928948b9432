//! Searches for a history of requests and faults that breaks key safety. It runs the product's own
//! machines on three replicas, against models of PostgreSQL, the relay and three versions of Ranger.
//!
//! | Checked | Meaning |
//! |---|---|
//! | The promise | What was acknowledged or served is stored, and deleted material is not served under a name that exists again |
//! | Hand-offs | No replica that knows of a deletion has a peer serve the deleted material |
//! | The lease | A JVM commits only under its replica's lease, and is not asked while the database refuses writes |
//! | Restarts | Each has a cause in what really happened to that JVM |
//! | Recovery | Once the faults end, no key is damaged, and every replica serves and writes again |
//!
//! `KMS_SIMULATION_SECONDS` and `KMS_SIMULATION_SEED` make the search longer, or another.

mod action;
mod effects;
mod front;
mod history;
mod jvm;
mod pod;
mod postgres;
mod promise;
mod ranger;
mod world;

use std::{
    fmt::Write as _,
    time::{Duration, Instant},
};

use proptest::{
    strategy::{Strategy as _, ValueTree as _},
    test_runner::{Config, RngSeed, TestRunner},
};

use self::{
    action::{Action, Fault, Process, Setup},
    pod::{Role, TaskState},
    ranger::Version,
    world::{Checked, REPLICAS, World},
};
use super::{
    protocol::{Rule, Trust},
    request::Operation,
};

/// Long enough for a restart slot whose holder has died to run out.
const RECOVERY_TIME: Duration = Duration::from_secs(300);
const HISTORIES: usize = 2000;
const MAX_HISTORIES_FOR_A_RULE: usize = 10_000;
const MAX_TRACE: usize = 12;

struct Violation {
    setup: Setup,
    history: Vec<Action>,
    without: Option<Rule>,
    message: String,
}

fn play(setup: Setup, history: &[Action], without: Option<Rule>) -> Checked<World> {
    let mut world = World::new(setup, without)?;
    history.iter().try_for_each(|&action| world.apply(action))?;
    recover(&mut world)?;
    Ok(world)
}

fn come_to_rest(world: &mut World) -> Checked {
    let deadline = world.now + RECOVERY_TIME;
    let mut at_rest_since = world.now;
    world.run_while(|world| {
        world.end_faults();
        if !is_at_rest(world) {
            at_rest_since = world.now;
        }
        world.now < deadline && world.now <= at_rest_since + Duration::from_millis(500)
    })?;
    if is_at_rest(world) {
        return Ok(());
    }
    Err(format!("the faults have ended, and the replicas do not recover: {}", describe(world)))
}

fn recover(world: &mut World) -> Checked {
    come_to_rest(world)?;
    if !world.late.is_empty() {
        world.apply(Action::DeliverLate)?;
        come_to_rest(world)?;
    }
    for pod in 0..REPLICAS {
        // A JVM that can commit no more shows that only at its next write, and is restarted then.
        if world.jvm(pod).ranger.cannot_commit {
            world.apply(Action::Write(pod, Operation::Create, "c", None))?;
            come_to_rest(world)?;
        }
    }
    for (key, rows) in world.database.table() {
        if let Some(damage) = rows.damage() {
            return Err(format!("the faults have ended, and key {key} is damaged: {damage}"));
        }
    }
    let exists = world.database.rows_of("a").count().is_some();
    for pod in 0..REPLICAS {
        let operation = if exists || pod > 0 { Operation::Roll } else { Operation::Create };
        for action in
            [Action::Write(pod, operation, "a", None), Action::Generate((pod + 1) % REPLICAS, "a", None)]
        {
            world.outcomes.clear();
            world.apply(action)?;
            if world.outcomes != [Ok(())] {
                return Err(format!("the faults have ended, and {action:?} gives {:?}", world.outcomes));
            }
        }
    }
    Ok(())
}

fn is_at_rest(world: &World) -> bool {
    let mut fronts = world.pods.iter().map(|pod| pod.front.as_ref().filter(|_| pod.jvm.is_some()));
    world.database.lease.is_none()
        && fronts.all(|front| {
            front.is_some_and(|front| {
                let replica = &front.replica;
                let is_idle = front.tasks.iter().all(Option::is_none) && !front.stopping;
                let is_sound =
                    replica.view.jvm.trust == Trust::Trusted && replica.view.restart_reason().is_none();
                is_idle && is_sound && replica.check_writable(world.now).is_ok()
            })
        })
}

/// What is under way on each replica.
fn describe(world: &World) -> String {
    let mut parts = Vec::new();
    for pod in &world.pods {
        for role in [Role::Writer, Role::Follower, Role::Request] {
            match pod
                .front
                .as_ref()
                .and_then(|front| front.tasks[role as usize].as_ref())
                .map(|task| &task.state)
            {
                Some(TaskState::Awaiting { effect, .. }) => {
                    let effect = format!("{effect:?}").replace("Sql(", "").replace("Relay(", "");
                    parts.push(format!(
                        "{}: {role:?} at {}",
                        pod.name,
                        effect.split([' ', '(', ')']).next().unwrap()
                    ));
                }
                Some(TaskState::Ready(_)) => parts.push(format!("{}: {role:?} under way", pod.name)),
                None => {}
            }
        }
        let write = pod.jvm.as_ref().and_then(|jvm| jvm.ranger.write.as_ref());
        parts.extend(write.map(|write| format!("{}: JVM {:?}", pod.name, write.phase)));
        let problem = pod.front.as_ref().and_then(|front| front.replica.check_table(world.now).err());
        parts.extend(problem.map(|problem| format!("{}: {problem}", pod.name)));
    }
    parts.join("; ")
}

/// Stops at the first violation, or when `go_on` says so of the number of histories played.
fn search(seed: u64, without: Option<Rule>, go_on: impl Fn(usize) -> bool) -> Result<usize, Violation> {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let strategy = (history::setups(), history::histories());
    let mut played = 0;
    while go_on(played) {
        let (setup, history) = strategy.new_tree(&mut runner).unwrap().current();
        played += 1;
        if let Err(message) = play(setup, &history, without) {
            eprintln!("history {played} of seed {seed} fails");
            return Err(Violation { setup, history, without, message }.shortened());
        }
    }
    Ok(played)
}

impl Violation {
    /// Until no single action can be left out. Episodes do not shrink as far as that.
    fn shortened(mut self) -> Self {
        let mut index = self.history.len();
        while index > 0 {
            index -= 1;
            let mut shorter = self.history.clone();
            shorter.remove(index);
            if let Err(message) = play(self.setup, &shorter, self.without) {
                (self.history, self.message) = (shorter, message);
                index = self.history.len();
            }
        }
        self
    }

    fn trace(&self) -> String {
        let mut text = format!("{:?}\n", self.setup);
        if let Ok(mut world) = World::new(self.setup, self.without) {
            for (number, &action) in (1..).zip(&self.history) {
                let _ = world.apply(action);
                let outcomes = std::mem::take(&mut world.outcomes);
                let _ = writeln!(text, "{number:3}. {action:?}\n       {outcomes:?} {}", describe(&world));
            }
        }
        text + &self.message
    }
}

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[test]
fn no_history_of_faults_breaks_the_promise() {
    let (seed, began) = (setting("KMS_SIMULATION_SEED").unwrap_or(1), Instant::now());
    let seconds = setting("KMS_SIMULATION_SECONDS");
    match search(seed, None, |played| {
        seconds.map_or(played < HISTORIES, |seconds| began.elapsed().as_secs() < seconds)
    }) {
        Ok(played) => eprintln!("{played} histories of seed {seed} in {:.0?}", began.elapsed()),
        Err(violation) => panic!("{}", violation.trace()),
    }
}

#[test]
fn without_any_one_rule_a_short_history_breaks_it() {
    for rule in Rule::ALL {
        let Err(violation) = search(1, Some(rule), |played| played < MAX_HISTORIES_FOR_A_RULE) else {
            panic!("no history fails without {rule:?}");
        };
        eprintln!("Without {rule:?}: {}\n", violation.trace());
        assert!(violation.history.len() <= MAX_TRACE);
        assert!(play(violation.setup, &violation.history, None).is_ok(), "it fails with {rule:?} too");
    }
}

#[test]
fn a_new_keys_writer_serves_it_for_a_replica_that_polled_later_than_it_did() {
    let setup = Setup {
        version: Version::V2_9,
        guarded: true,
        bystander: true,
        imported: false,
        version_first: false,
    };
    let mut world = World::new(setup, None).unwrap();
    let poll_then_write = [
        Action::Stall(1),
        Action::Step(1, Some(Role::Follower), 30),
        Action::Stall(1),
        Action::Write(0, Operation::Create, "b", Some(u8::MAX)),
    ];
    poll_then_write.into_iter().try_for_each(|action| world.apply(action)).unwrap();
    assert_eq!(world.outcomes, [Ok(())]);
    assert_eq!([0, 2].map(|peer| world.may_hand_off(1, peer, "b")), [true, false]);
    world.apply(Action::Fault(0, Fault::Restart(Process::Front))).unwrap();
    assert!(world.may_hand_off(1, 0, "b"));
}
