//! Which faults are injected, and when: a pure function of the seed.

use std::{fmt, time::Duration};

use crate::kubernetes::pod::{FRONT, JVM, SIDECAR};

pub const REPLICAS: usize = 3;
const QUIET_START: Duration = Duration::from_secs(10);
/// No fault lasts into this, so that calls in flight can end.
const QUIET_END: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Postgres,
    ZooKeeper,
}

/// Replicas are numbered from the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    StateLoss,
    /// From both servers. Clients still reach the replica.
    CutOff(usize),
    CutOffAllBut(usize),
    Unreachable(Server),
    Crash(Server),
    Kill(&'static str, usize),
    /// The one that leads.
    KillOperator,
    /// Every pod is replaced, while other faults go on.
    RollingUpdate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    pub fault: Fault,
    pub at: Duration,
    pub lasts: Duration,
    /// A key write is sent to this replica, `write_lead` before the fault.
    pub writer: usize,
    pub write_lead: Duration,
}

impl Fault {
    /// The replicas that it singles out.
    pub fn victims(self) -> Vec<usize> {
        match self {
            Self::CutOff(replica) | Self::Kill(_, replica) => vec![replica],
            Self::CutOffAllBut(spared) => (0..REPLICAS).filter(|&replica| replica != spared).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether ending one would end the other.
    fn clashes_with(self, other: Self) -> bool {
        let cuts = |fault| matches!(fault, Self::CutOff(_) | Self::CutOffAllBut(_));
        self == other || cuts(self) && cuts(other)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StateLoss => write!(f, "the firewall forgets every flow"),
            Self::CutOff(_) | Self::CutOffAllBut(_) => write!(f, "replicas {:?} are cut off", self.victims()),
            Self::Unreachable(server) => write!(f, "{server:?} is unreachable"),
            Self::Crash(server) => write!(f, "{server:?} crashes"),
            Self::Kill(container, replica) => write!(f, "{container} is killed in replica {replica}"),
            Self::KillOperator => write!(f, "the operator is killed"),
            Self::RollingUpdate => write!(f, "a rolling update begins"),
        }
    }
}

/// Every kind once, so that a short run meets them all.
fn shuffled_round(random: &mut fastrand::Rng, is_first: bool) -> Vec<Fault> {
    let mut round = vec![
        Fault::StateLoss,
        Fault::CutOff(random.usize(..REPLICAS)),
        Fault::CutOffAllBut(random.usize(..REPLICAS)),
        Fault::Unreachable(Server::Postgres),
        Fault::Unreachable(Server::ZooKeeper),
        Fault::Crash(Server::Postgres),
        Fault::Crash(Server::ZooKeeper),
        Fault::Kill(JVM, random.usize(..REPLICAS)),
        // The first replica keeps these two for the rest of the run, or a slow leak could not show.
        Fault::Kill(SIDECAR, random.usize(1..REPLICAS)),
        Fault::Kill(FRONT, random.usize(1..REPLICAS)),
        Fault::KillOperator,
    ];
    // Only once, for the same reason.
    round.extend(is_first.then_some(Fault::RollingUpdate));
    random.shuffle(&mut round);
    round
}

/// A longer run begins with the faults of a shorter one. Faults of different kinds may overlap.
pub fn plan(seed: u64, length: Duration) -> Vec<Planned> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut planned, mut at) = (Vec::<Planned>::new(), QUIET_START);
    loop {
        for fault in shuffled_round(&mut random, planned.is_empty()) {
            let lasts = Duration::from_secs(match fault {
                Fault::CutOff(_) | Fault::CutOffAllBut(_) | Fault::Unreachable(_) => random.u64(5..=30),
                Fault::Crash(_) => random.u64(1..=10),
                _ => 0,
            });
            let clashing = planned.iter().filter(|earlier| earlier.fault.clashes_with(fault));
            at = clashing.map(|earlier| earlier.at + earlier.lasts + QUIET_START).fold(at, Duration::max);
            if at + lasts + QUIET_END > length {
                return planned;
            }
            let anyone = random.usize(..REPLICAS);
            let writer = fault.victims().first().copied().unwrap_or(anyone);
            planned.push(Planned {
                fault,
                at,
                lasts,
                writer,
                write_lead: Duration::from_millis(random.u64(..80)),
            });
            at += Duration::from_secs(random.u64(3..=30));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Duration = Duration::from_mins(20);

    #[test]
    fn the_seed_alone_decides() {
        assert_eq!(plan(7, FULL), plan(7, FULL));
        assert_ne!(plan(7, FULL), plan(8, FULL));
        let short = plan(7, Duration::from_mins(3));
        assert!(!short.is_empty() && plan(7, FULL).starts_with(&short));
        assert_eq!(plan(7, Duration::ZERO), []);
    }

    #[test]
    fn faults_end_in_time_and_never_undo_each_other() {
        for faults in (0..200).map(|seed| plan(seed, FULL)) {
            assert!(faults.len() > 44, "every kind comes at least four times");
            assert_eq!(faults.iter().filter(|one| one.fault == Fault::RollingUpdate).count(), 1);
            for (index, one) in faults.iter().enumerate() {
                let end = one.at + one.lasts;
                assert!(end + QUIET_END <= FULL);
                assert!(
                    faults[index + 1..]
                        .iter()
                        .all(|next| next.at > end || !next.fault.clashes_with(one.fault))
                );
                assert!(!matches!(one.fault, Fault::Kill(SIDECAR | FRONT, 0)));
            }
        }
    }
}
