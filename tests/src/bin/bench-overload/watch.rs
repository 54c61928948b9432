//! Whether a pod stays ready and whole.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use kms_common::config::FRONT_ADMIN_PORT;
use kms_lab::{
    clients::http::http_get,
    host::process::peak_resident_bytes,
    kubernetes::pod::{FRONT, JVM, Pod, SIDECAR},
    lab::cluster::Cluster,
};

/// Five times as often as the kubelet asks.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) fn print_readiness_during(cluster: &Cluster, pod: &Pod, work: impl FnOnce()) {
    let (is_done, url) = (AtomicBool::new(false), format!("http://{}:{FRONT_ADMIN_PORT}/readyz", pod.ip));
    let probes = thread::scope(|scope| {
        let probing = scope.spawn(|| {
            let mut probes = Vec::new();
            while !is_done.load(Ordering::Relaxed) {
                probes.push(http_get(&url).map_or_else(|failure| failure.status, |_| 200));
                thread::sleep(PROBE_INTERVAL);
            }
            probes
        });
        let stop_probing = scopeguard::guard((), |()| is_done.store(true, Ordering::Relaxed));
        work();
        drop(stop_probing);
        probing.join().expect("it finishes")
    });
    println!(
        "Unready in {} and silent in {} of {} probes; {} restarts and {} evictions; the front's memory peaked at {:.0} MB",
        probes.iter().filter(|&&status| status == 503).count(),
        probes.iter().filter(|&&status| status == 0).count(),
        probes.len(),
        [JVM, FRONT, SIDECAR].map(|container| pod.restarts(container)).iter().sum::<u64>(),
        cluster.evictions(),
        peak_resident_bytes(pod.pid(FRONT)) / 1e6,
    );
}
