//! One KMS pod, and the faults that befall it.

use std::sync::Arc;

use kms_common::{
    config::{FRONT_ADMIN_PORT, FRONT_PORT, PEER_PORT, SIDECAR_ADMIN_PORT},
    report::Report,
};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    clients::{http::http_get, kms::Kms, ledger::Ledger},
    host::{
        process::{self, signal},
        shell::{Run as _, command},
    },
    json::text,
    kubernetes::{api, kubectl::kubectl},
    wait,
};

pub const JVM: &str = "kms";
pub const FRONT: &str = "kms-token-manager";
pub const SIDECAR: &str = "kms-sidecar";

pub struct Pod {
    pub name: String,
    pub ip: String,
    pub node: String,
    /// This pod alone, past the Service.
    pub kms: Kms,
}

impl Pod {
    pub(crate) fn new(pod: &Value, ledger: &Arc<Ledger>) -> Self {
        let ip = text(&pod["status"]["podIP"]);
        let node = text(&pod["spec"]["nodeName"]);
        Self {
            name: text(&pod["metadata"]["name"]),
            node,
            kms: Kms::new(format!("{ip}:{FRONT_PORT}"), ledger),
            ip,
        }
    }

    pub fn front(&self) -> Report {
        self.report(FRONT_ADMIN_PORT).expect("the front reports")
    }

    pub fn front_answers(&self) -> bool {
        self.report(FRONT_ADMIN_PORT).is_some()
    }

    pub fn sidecar(&self) -> Report {
        self.report(SIDECAR_ADMIN_PORT).expect("the sidecar reports")
    }

    fn report(&self, port: u16) -> Option<Report> {
        serde_json::from_str(&http_get(&format!("http://{}:{port}/report", self.ip)).ok()?).ok()
    }

    /// Both processes' metrics.
    pub fn metrics(&self) -> String {
        [SIDECAR_ADMIN_PORT, FRONT_ADMIN_PORT]
            .map(|port| http_get(&format!("http://{}:{port}/metrics", self.ip)).expect("metrics"))
            .concat()
    }

    /// The value of one series, written with its labels as `/metrics` has them.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        value_of(series, &self.metrics())
    }

    /// As `metric`, without asking the front.
    #[track_caller]
    pub fn sidecar_metric(&self, series: &str) -> f64 {
        value_of(
            series,
            &http_get(&format!("http://{}:{SIDECAR_ADMIN_PORT}/metrics", self.ip)).expect("metrics"),
        )
    }

    /// How many of its clients' requests a peer has served.
    pub fn hand_offs(&self) -> u64 {
        let metrics = http_get(&format!("http://{}:{FRONT_ADMIN_PORT}/metrics", self.ip)).expect("metrics");
        let series = metrics.lines().filter(|line| line.starts_with("kms_front_handoffs_total"));
        let served = series.filter(|line| line.contains(r#"outcome="served""#));
        served.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }

    /// Makes requests of this pod, and checks that a peer served at least one of them.
    #[track_caller]
    pub fn through_peer<T>(&self, requests: impl FnOnce(&Kms) -> T) -> T {
        let before = self.hand_offs();
        let outcome = requests(&self.kms);
        assert!(self.hand_offs() > before, "{} served it alone", self.name);
        outcome
    }

    /// Repeats requests until this pod has answered them with no help.
    #[track_caller]
    pub fn by_itself<T>(&self, requests: impl Fn(&Kms) -> T) -> T {
        wait::until_ok(&format!("{} answers by itself", self.name), || {
            let before = self.hand_offs();
            let outcome = requests(&self.kms);
            if self.hand_offs() == before { Ok(outcome) } else { Err("a peer served it") }
        })
    }

    /// For requests that no other JVM may ever see. Any slow read can go to a peer as well.
    #[track_caller]
    pub fn without_peers<T>(&self, requests: impl FnOnce(&Kms) -> T) -> T {
        let rule = format!("tcp dport {PEER_PORT} reject with tcp reset");
        self.nft(&format!(
            "table ip alone {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}"
        ));
        wait::until("it has lost its peers", || self.metric("kms_front_peers") < 1.0);
        let outcome = requests(&self.kms);
        self.nft("delete table ip alone");
        outcome
    }

    /// Changes the packet filter of the pod's own network namespace.
    #[track_caller]
    pub fn nft(&self, statement: &str) {
        command("nsenter", &["--net", &format!("--target={}", self.pid(FRONT)), "nft", statement])
            .output_text();
    }

    /// Ready, in step with the database, and with no restart to come.
    pub fn is_serving(&self) -> bool {
        self.report(FRONT_ADMIN_PORT).is_some_and(|front| {
            let keys = front.keys.unwrap_or_default();
            front.not_ready.is_none()
                && keys.restart_needed.is_none()
                && keys.unverified_key.is_none()
                && keys.unreachable.is_none()
                && keys.stale_seconds < 1.0
        })
    }

    #[track_caller]
    pub fn wait_serving(&self) {
        wait::until_ok(&format!("{} serves", self.name), || {
            if self.is_serving() { Ok(()) } else { Err(format!("{:?}", self.report(FRONT_ADMIN_PORT))) }
        });
    }

    pub fn exists(&self) -> bool {
        !api::pod(&self.name).is_null()
    }

    fn container(&self, name: &str) -> Value {
        let status = api::pod(&self.name)["status"].take();
        container_statuses(&status).find(|container| container["name"] == name).cloned().unwrap_or_default()
    }

    pub fn restarts(&self, container: &str) -> u64 {
        self.container(container)["restartCount"].as_u64().expect("a started container")
    }

    /// Kills the container, once it runs after that many restarts.
    pub fn kill_after(&self, restarts: u64, container: &str) {
        wait::until(&format!("{container} has restarted {restarts} times"), || {
            self.restarts(container) == restarts
        });
        self.kill(container);
    }

    pub fn pid(&self, container: &str) -> u32 {
        wait::until_ok(&format!("{container} runs in {}", self.name), || {
            process_of(&self.container(container)).ok_or("no process")
        })
    }

    pub fn signal(&self, containers: &[&str], sent: Signal) {
        // All are found first, so that they get it at the same moment.
        for pid in containers.iter().map(|container| self.pid(container)).collect::<Vec<_>>() {
            signal(pid, sent);
        }
    }

    pub fn freeze(&self, container: &str) {
        self.signal(&[container], Signal::SIGSTOP);
    }

    pub fn thaw(&self, container: &str) {
        self.signal(&[container], Signal::SIGCONT);
    }

    /// After a back-off the kubelet otherwise leaves a pod alone for 10 s or more.
    pub fn nudge_kubelet(&self) {
        kubectl(&["annotate", "--overwrite", "pod", &self.name, &format!("lab/nudge={}", fastrand::u32(..))])
            .output_text();
    }

    pub fn kill(&self, container: &str) {
        self.signal(&[container], Signal::SIGKILL);
    }
}

pub(crate) fn container_statuses(pod_status: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .iter()
        .filter_map(|list| pod_status[list].as_array())
        .flatten()
}

/// The first process of the container that a status describes, if it still runs.
pub(crate) fn process_of(container: &Value) -> Option<u32> {
    let id = text(&container["containerID"]).replace("containerd://", "");
    if id.is_empty() {
        return None;
    }
    process::find(|process| Ok(process.cgroups()?.0.iter().any(|cgroup| cgroup.pathname.contains(&id))))
}

#[track_caller]
fn value_of(series: &str, metrics: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("no {series} in {metrics}"))
}
