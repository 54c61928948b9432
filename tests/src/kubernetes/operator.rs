//! The operator's own pods, and its requests to the API server.

use std::time::Duration;

use serde_json::Value;

use crate::{
    clients::http::http_get,
    host::{sandbox::path, shell::Run as _},
    json::text,
    kubernetes::{OPERATOR_NAMESPACE, kubectl},
    wait,
};

/// The lab's usual chart value, so that a scenario knows which pod acts.
pub const NO_STANDBY: &str = "replicas=1";

/// Installs or upgrades the chart, with its defaults and `values`. It is forced, since scenarios also edit the
/// Deployment with kubectl.
pub fn install(values: &[&str]) -> Result<String, String> {
    kubectl::helm(&["upgrade", "--install", "kms-operator", "charts/kms-operator"])
        .args(["--reset-values", "--force-conflicts", "--wait", "--timeout=90s"])
        .args(values.iter().map(|value| format!("--set={value}")))
        .attempt("")
}

pub struct Operator {
    pub name: String,
    pub ip: String,
}

impl Operator {
    /// Waits until there are that many, all ready, and no other.
    #[track_caller]
    pub fn pods<const N: usize>() -> [Self; N] {
        wait::until_ok(&format!("{N} operators are ready"), || {
            let pods = kubectl::list(&["pods", "-n", OPERATOR_NAMESPACE]);
            let is_ready = |pod: &&Value| {
                pod["status"]["containerStatuses"][0]["ready"] == true
                    && pod["metadata"]["deletionTimestamp"].is_null()
            };
            let describe = |pod: &Value| Self {
                name: text(&pod["metadata"]["name"]),
                ip: text(&pod["status"]["podIP"]),
            };
            let ready: Vec<_> = pods.iter().filter(is_ready).map(describe).collect();
            ready.try_into().ok().filter(|_| pods.len() == N).ok_or(pods)
        })
    }

    /// Empty if nobody holds it.
    pub fn lease_holder() -> String {
        text(&kubectl::get(&["lease", "kms-operator", "-n", OPERATOR_NAMESPACE])["spec"]["holderIdentity"])
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        http_get(&format!("http://{}:9610/{path}", self.ip)).expect("the operator answers")
    }

    /// The sum of the series whose lines start so.
    pub fn metric(&self, prefix: &str) -> f64 {
        let metrics = self.get("metrics");
        let series = metrics.lines().filter(|line| line.starts_with(prefix));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    pub fn leads(&self) -> bool {
        self.metric("kms_operator_leader") > 0.0
    }
}

/// The audit log's record of every write that the operator has sent, but for those that keep its Lease.
pub fn writes() -> Vec<Value> {
    let mut requests = requests();
    requests.retain(|request| {
        !["get", "list", "watch"].iter().any(|read| request["verb"] == *read)
            && request["objectRef"]["resource"] != "leases"
    });
    requests
}

pub fn requests() -> Vec<Value> {
    let log = std::fs::read_to_string(path("operator-writes.log")).expect("the API server's audit log");
    // The last line may be half written.
    let entries = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let requests: Vec<_> =
        entries.map(|entry| serde_json::from_str(entry).expect("an audit entry")).collect();
    assert!(!requests.is_empty(), "the audit log has no request of the operator's");
    requests
}

/// Until the operator has written nothing for a while. Returns how many writes it has sent.
pub fn wait_settled() -> usize {
    let mut count = 0;
    wait::until("the operator has settled", || {
        std::thread::sleep(Duration::from_secs(3));
        std::mem::replace(&mut count, writes().len()) == count
    });
    count
}
