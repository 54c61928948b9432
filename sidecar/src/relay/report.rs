//! The relay's metrics and report. Peers come from flags, so every label is bounded.

use std::{sync::Arc, time::Duration};

use kms_common::report::{HeldLock, Jvm, Phase, Report, Verdict};
use prometheus::{GaugeVec, IntCounterVec, Registry};

use super::{Peer, Relay, pump::End};
use crate::{admin::Component, metrics};

const CAUSES: [&str; 5] = ["closed", "client_failed", "server_failed", "refused", "dropped"];
const VERDICTS: [Verdict; 7] = [
    Verdict::Healthy,
    Verdict::Slow,
    Verdict::Working,
    Verdict::LockWait,
    Verdict::BackPressure,
    Verdict::Suspect,
    Verdict::PathDown,
];

pub struct Metrics {
    sessions: GaugeVec,
    reachable: GaugeVec,
    ended: IntCounterVec,
    dial_failures: IntCounterVec,
}

impl Metrics {
    pub fn new(registry: &Registry, peers: &[Arc<Peer>]) -> prometheus::Result<Self> {
        let gauge = |name, help, labels: &[&str]| metrics::gauge(registry, name, help, labels);
        let counter = |name, help, by| metrics::counter(registry, name, help, &["protocol", "peer", by]);
        let metrics = Self {
            sessions: gauge("kms_relay_sessions", "Open sessions.", &["protocol", "peer", "verdict"])?,
            reachable: gauge(
                "kms_relay_peer_reachable",
                "0 while fresh connections fail.",
                &["protocol", "peer"],
            )?,
            ended: counter("kms_relay_sessions_ended_total", "Sessions that have ended.", "cause")?,
            dial_failures: counter(
                "kms_relay_dial_failures_total",
                "Connections that could not be set up.",
                "phase",
            )?,
        };
        // Shown from the start, so that a first failure reads as an increase.
        for peer in peers {
            for cause in CAUSES {
                metrics.ended.with_label_values(&labels(peer, cause));
            }
            for phase in Phase::ALL.map(Phase::label) {
                metrics.dial_failures.with_label_values(&labels(peer, phase));
            }
        }
        Ok(metrics)
    }

    pub fn count_end(&self, peer: &Peer, end: &End) {
        let cause = match end {
            End::Closed | End::ServerClosed => "closed",
            End::Client(_) => "client_failed",
            End::Server(_) | End::SetUp(_) => "server_failed",
            End::Refused(_) => "refused",
            End::Dropped(_) => "dropped",
        };
        self.ended.with_label_values(&labels(peer, cause)).inc();
    }

    pub fn count_dial_failure(&self, peer: &Peer, phase: Phase) {
        self.dial_failures.with_label_values(&labels(peer, phase.label())).inc();
    }

    fn show(&self, report: &Report) {
        for peer in &report.peers {
            let (protocol, address) = (peer.protocol.label(), peer.address.as_str());
            self.reachable.with_label_values(&[protocol, address]).set(peer.unreachable.is_none().into());
            for verdict in VERDICTS {
                let matching = report.sessions.iter().filter(|s| s.peer == address && s.verdict == verdict);
                self.sessions
                    .with_label_values(&[protocol, address, verdict.label()])
                    .set(matching.map(|_| 1.0).sum());
            }
        }
    }
}

fn labels(peer: &Peer, last: &str) -> [String; 3] {
    [peer.protocol.label().to_owned(), peer.endpoint.to_string(), last.to_owned()]
}

impl Component for Relay {
    fn report(&self) -> Report {
        let snapshot = self.jvm.as_ref().map(|jvm| jvm.snapshot());
        let held = |(contention, age): (_, Duration)| HeldLock { contention, seconds: age.as_secs_f64() };
        let report = Report {
            locks: snapshot.as_ref().map(|snapshot| snapshot.locks.clone()).unwrap_or_default(),
            jvm: snapshot.map(|snapshot| Jvm {
                sampler: snapshot.state,
                held: snapshot.contentions.into_iter().map(held).collect(),
            }),
            peers: self.peers.iter().map(|peer| peer.report()).collect(),
            sessions: self.sessions.lock().values().map(|handle| handle.shown.lock().clone()).collect(),
            drops: self.drops.lock().iter().cloned().collect(),
            ..Default::default()
        };
        self.metrics.show(&report);
        report
    }

    fn thread_dumps(&self) -> String {
        self.jvm
            .iter()
            .flat_map(|jvm| jvm.dumps())
            .map(|dump| format!("{}\n", dump.text))
            .collect::<Vec<_>>()
            .concat()
    }
}
