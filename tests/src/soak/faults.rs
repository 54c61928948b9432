//! Injects one fault into both sides at the same moment.

use std::{
    ops::Range,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{
    GUARDED, Side, UNGUARDED,
    pods::{self, OPERATOR},
    schedule::{Fault, Planned, Server},
};
use crate::{
    host::{progress, shell::Run as _},
    kubernetes::{kubectl::kubectl, operator::Operator},
    lab::Lab,
    servers::{postgres, zookeeper},
};

/// A fault as it happened. Times count from the start of the run.
#[derive(Clone, Debug)]
pub struct InjectedFault {
    pub fault: Fault,
    /// For a crash, until the server answers again.
    pub during: Range<Duration>,
    /// The side, or the operator, of each process that was killed.
    pub killed: Vec<String>,
}

/// Returns once the fault is over.
pub fn inject(lab: &Lab, sides: &[Side], planned: &Planned, start: Instant) -> InjectedFault {
    sleep(planned.at.saturating_sub(start.elapsed()));
    let (fault, all) = (planned.fault, pods::list());
    let replica = |side: &Side, number: usize| all.iter().filter(|pod| pod.serves(side.name)).nth(number);
    let victims = fault.victims();
    let victims: Vec<_> =
        sides.iter().flat_map(|side| victims.iter().filter_map(|&number| replica(side, number))).collect();
    let to_kill: Vec<_> = match fault {
        Fault::Kill(container, _) => {
            victims.iter().filter_map(|pod| Some((pod.instance.clone(), pod.pid(container)?))).collect()
        }
        Fault::KillOperator => {
            let leader = Operator::lease_holder();
            let leading = all.iter().filter(|pod| pod.serves(OPERATOR) && pod.name == leader);
            leading.filter_map(|pod| Some((pod.instance.clone(), pod.containers.first()?.pid()?))).collect()
        }
        _ => Vec::new(),
    };
    // Left to chance, few faults would land inside a write.
    for side in sides {
        if let Some(pod) = replica(side, planned.writer) {
            side.load.write_to(pod.address(), format!("at-fault{}", planned.at.as_secs()));
        }
    }
    sleep(planned.write_lead);

    let began = start.elapsed();
    match fault {
        Fault::StateLoss => lab.firewall.forget_everything(),
        Fault::CutOff(_) | Fault::CutOffAllBut(_) => {
            for pod in &victims {
                lab.firewall.cut_off(&pod.ip);
            }
        }
        Fault::Unreachable(server) => lab.firewall.close_port(port(server)),
        Fault::Crash(Server::Postgres) => lab.postgres.crash(),
        Fault::Crash(Server::ZooKeeper) => lab.zookeeper.crash(),
        Fault::RollingUpdate => {
            kubectl(&["rollout", "restart", "deployment", UNGUARDED]).output_text();
            kubectl(&["annotate", "kms", GUARDED, "kms-operator.dev/restart=now"]).output_text();
        }
        Fault::Kill(..) | Fault::KillOperator => {}
    }
    let is_killed = |pid: &u32| kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL).is_ok();
    let killed = to_kill.into_iter().filter(|(_, pid)| is_killed(pid)).map(|(owner, _)| owner).collect();
    let lasting = if planned.lasts.is_zero() { String::new() } else { format!(" for {:?}", planned.lasts) };
    progress(&format!("{:4} s: {fault}{lasting}", began.as_secs()));
    sleep(planned.lasts);
    match fault {
        Fault::CutOff(_) | Fault::CutOffAllBut(_) => lab.firewall.reconnect_hosts(),
        Fault::Unreachable(server) => lab.firewall.open_port(port(server)),
        Fault::Crash(Server::Postgres) => lab.postgres.start_again(),
        Fault::Crash(Server::ZooKeeper) => lab.zookeeper.start_again(),
        _ => {}
    }
    InjectedFault { fault, during: began..start.elapsed(), killed }
}

fn port(server: Server) -> u16 {
    match server {
        Server::Postgres => postgres::PORT,
        Server::ZooKeeper => zookeeper::PORT,
    }
}
