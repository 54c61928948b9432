//! One Ranger pod as the operator runs it and one stock Ranger, under the same overload in one run.
//! `docs/benchmarks.md` has the method.

mod large_table;
mod large_writes;
mod load;
mod peers;
mod side;
mod stalled_clients;
mod table;
mod watch;

use kms_lab::{Lab, clients::crowd::limit_open_files, host::progress, lab::enter_sandbox};

fn main() {
    enter_sandbox();
    let lab = Lab::start();
    limit_open_files(None);
    let cluster = lab.cluster(
        "ours",
        &[
            "replicas: 1",
            "zookeeper: null",
            side::FULL_SPEED,
            "acls: {defaultKey: {generateEek: [hdfs, admin]}}",
        ],
    );
    let [pod] = cluster.replicas();
    let parts =
        std::env::var("KMS_BENCH_PARTS").unwrap_or_else(|_| "load,peers,writes,clients,table".to_owned());
    for part in parts.split(',') {
        progress(part);
        let watched = |work: &dyn Fn()| watch::print_readiness_during(&cluster, &pod, work);
        match part {
            "load" => watched(&|| load::compare(&lab, &pod)),
            "peers" => peers::compare(&lab),
            "writes" => large_writes::compare(&lab),
            "clients" => watched(&|| stalled_clients::measure(&pod)),
            "table" => watched(&|| large_table::measure(&cluster, &pod)),
            _ => panic!("KMS_BENCH_PARTS takes load, peers, writes, clients and table"),
        }
    }
}
