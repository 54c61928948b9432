//! `make soak`: our cluster and a stock one, under the same load and the same random faults.

mod calls;
mod client;
mod faults;
mod load;
pub mod picture;
mod pods;
pub mod report;
mod schedule;
mod tokens;
mod usage;

use std::{
    thread::{self, sleep},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use self::{
    client::Client,
    faults::InjectedFault,
    load::Load,
    report::{Outcome, Report},
    schedule::{Fault, REPLICAS},
    usage::Usage,
};
use crate::{
    host::{progress, sandbox, shell::Run as _},
    kubernetes::{
        OPERATOR_NAMESPACE,
        kubectl::kubectl,
        logs,
        operator::{self, Operator},
    },
    lab::Lab,
};

const GUARDED: &str = "guarded";
const UNGUARDED: &str = "unguarded";
/// With the default CPU request, two cores could not schedule an extra pod for each side.
const ROOM_FOR_TWO_UPDATES: &str = "resources: {requests: {cpu: 50m, memory: 768Mi}, limits: {memory: 1Gi}}";
/// For the calls in flight at the end. Those that are still waiting then have failed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const SPOT_CHECK_INTERVAL: Duration = Duration::from_millis(250);

struct Side {
    /// Also of its database, and of its path in ZooKeeper.
    name: &'static str,
    load: Load,
    /// The addresses of its pods, as last listed.
    replicas: Mutex<Vec<String>>,
}

pub fn run(lab: &Lab, seed: u64, length: Duration) -> Report {
    lab.use_default_kubelet();
    operator::install(&[]).expect("the chart installs with its defaults");
    progress("starting three replicas under the operator, and three stock ones");

    let spec = format!("{{replicas: {REPLICAS}, zookeeper: {{path: {GUARDED}}}}}");
    let cluster = lab.cluster(GUARDED, &[&spec, ROOM_FOR_TWO_UPDATES]);
    lab.stock_database(UNGUARDED);
    let services =
        [(UNGUARDED, lab.unguarded_service(UNGUARDED, UNGUARDED, REPLICAS)), (GUARDED, cluster.kms())];
    let clients =
        services.each_ref().map(|(_, kms)| [true, false].map(|keep_alive| Client::start(kms, keep_alive)));
    let sides = [0, 1].map(|index| {
        let (name, kms) = services[index].clone();
        Side { name, load: Load::new(kms, &clients[index]), replicas: Mutex::default() }
    });

    let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    progress(&format!("seed {seed}, for {} s from Unix time {epoch:.1}", length.as_secs()));
    let (start, mut usage) = (Instant::now(), Usage::default());
    let faults: Vec<_> = thread::scope(|scope| {
        for (side, clients) in sides.iter().zip(&clients) {
            side.load.spawn(scope, clients, start, length);
            scope.spawn(move || side.spot_check_until(start + length));
        }
        let sides = &sides;
        let inject = |planned| scope.spawn(move || faults::inject(lab, sides, &planned, start));
        let injecting: Vec<_> = schedule::plan(seed, length).into_iter().map(inject).collect();
        sample_pods(sides, &mut usage, start + length + DRAIN_TIMEOUT);
        drop(clients);
        injecting.into_iter().map(|fault| fault.join().expect("the fault is injected and undone")).collect()
    });

    progress("checking every key and token");
    let [unguarded, guarded] = thread::scope(|scope| {
        let (usage, faults) = (&usage, &faults);
        sides
            .map(|side| scope.spawn(move || side.audit(lab, usage, faults)))
            .map(|audit| audit.join().expect("it is checked"))
    });
    // The kubelet may keep a killed operator waiting for minutes, and its last Events with it.
    kubectl(&["delete", "pods", "--all", "-n", OPERATOR_NAMESPACE]).output_text();
    crate::wait::until("the operator has caught up", || Operator::pods::<2>().iter().any(Operator::leads));
    operator::wait_settled();
    let mut restart_causes =
        ["ContainerRestart", "Replacing", "Evicting"].map(|kind| cluster.events(kind)).concat();
    restart_causes.sort();
    Report { seed, length, faults, unguarded, guarded, trends: usage.trends(), restart_causes }
}

fn sample_pods(sides: &[Side], usage: &mut Usage, end: Instant) {
    while Instant::now() < end {
        let (began, pods) = (Instant::now(), pods::list());
        usage.record(&pods, &Operator::lease_holder());
        logs::keep_in(&sandbox::logs().join("soak-pods"));
        for side in sides {
            *side.replicas.lock() =
                pods.iter().filter(|pod| pod.serves(side.name)).map(pods::PodSnapshot::address).collect();
        }
        sleep(usage::INTERVAL.saturating_sub(began.elapsed()));
    }
}

impl Side {
    fn spot_check_until(&self, end: Instant) {
        while Instant::now() < end {
            let replicas = self.replicas.lock().clone();
            self.load.tokens.spot_check(&replicas);
            sleep(SPOT_CHECK_INTERVAL);
        }
    }

    /// On each running replica, and on a fresh stock server that has only the database and ZooKeeper to go by.
    fn audit(self, lab: &Lab, usage: &Usage, faults: &[InjectedFault]) -> Outcome {
        let Load { kms, tokens, calls, .. } = self.load;
        let fresh = lab.unguarded_service(&format!("{}-fresh", self.name), self.name, 1);
        crate::wait::until("the fresh server answers for every token", || {
            tokens.audit(&fresh.address).is_some()
        });
        // A replica may be in the middle of a restart that the last fault called for.
        let deadline = Instant::now() + Duration::from_secs(30);
        let answers = |replica: &&String| loop {
            match tokens.audit(replica) {
                None if Instant::now() < deadline => sleep(Duration::from_secs(1)),
                outcome => break outcome.is_some(),
            }
        };
        let replicas_answering = self.replicas.into_inner().iter().filter(answers).count();
        let (pods, restarts) = usage.pods_and_restarts(self.name);
        let updates = faults.iter().filter(|injected| injected.fault == Fault::RollingUpdate).count();
        Outcome {
            calls: calls.into_inner(),
            kills: faults
                .iter()
                .flat_map(|injected| &injected.killed)
                .filter(|owner| *owner == self.name)
                .count(),
            restarts,
            replaced_pods: pods.saturating_sub(REPLICAS * (1 + updates)),
            key_losses: kms.ledger.losses(&fresh),
            tokens_kept: tokens.kept.into_inner().len(),
            tokens_lost: tokens.lost.into_inner().len(),
            tokens_cancelled: tokens.cancelled.into_inner().len(),
            tokens_returned: tokens.returned.into_inner().len(),
            replicas_answering,
        }
    }
}
