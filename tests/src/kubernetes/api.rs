//! Reads that scenarios repeat while they wait. Starting kubectl for each would take a tenth of the machine.

use std::time::Duration;

use serde_json::Value;

use crate::{
    clients::http::{Failure, http_get_within},
    host::{
        network,
        shell::{Run as _, line},
    },
    kubernetes::NAMESPACE,
    wait,
};

/// On the lab's own loopback, which no pod reaches.
const PROXY_PORT: u16 = 8001;
/// The sandbox's first process.
const LAB_PID: u32 = 1;
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn start_proxy() {
    line(&format!("kubectl proxy --port={PROXY_PORT}")).daemon("kubectl-proxy").detach();
    wait::until_ok("the proxy answers", || read("version"));
}

/// `Null` if there is no such `KmsCluster`.
pub(crate) fn cluster(name: &str) -> Value {
    get(&format!("apis/kms-operator.dev/v1alpha1/namespaces/{NAMESPACE}/kmsclusters/{name}"))
}

/// `Null` if there is no such pod.
pub(crate) fn pod(name: &str) -> Value {
    get(&format!("api/v1/namespaces/{NAMESPACE}/pods/{name}"))
}

pub(crate) fn pods(labels: &str) -> Vec<Value> {
    list(&format!("api/v1/namespaces/{NAMESPACE}/pods?labelSelector={labels}"))
}

pub(crate) fn events(fields: &str) -> Vec<Value> {
    list(&format!("api/v1/namespaces/{NAMESPACE}/events?fieldSelector={fields}"))
}

fn list(path: &str) -> Vec<Value> {
    serde_json::from_value(get(path)["items"].take()).expect("a list from the API server")
}

fn get(path: &str) -> Value {
    match read(path) {
        Ok(json) => serde_json::from_str(&json).expect("JSON from the API server"),
        Err(failure) if failure.status == 404 => Value::Null,
        Err(failure) => panic!("cannot read {path}: {failure:?}"),
    }
}

/// In a thread of its own, since the caller may have entered a pod's network.
fn read(path: &str) -> Result<String, Failure> {
    let url = format!("http://127.0.0.1:{PROXY_PORT}/{path}");
    let reader = std::thread::spawn(move || {
        network::enter_that_of(LAB_PID);
        http_get_within(&url, TIMEOUT)
    });
    reader.join().expect("the lab's network")
}
