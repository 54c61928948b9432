//! How long decrypts wait while keys are created in a large table, on two replicas and on one bare JVM.

use std::{
    thread::{self, sleep},
    time::Duration,
};

use kms_lab::{
    Lab,
    clients::{
        comparison::warm_up,
        concurrent::at_once,
        crowd::{self, Crowd},
        kms::Kms,
    },
    kubernetes::pod::JVM,
    lab::cluster::Cluster,
    wait,
};

use crate::side::{FULL_SPEED, PATIENT, WARM_UP_ROUND};

const KEYS: usize = 5000;
const CREATES: u32 = 16;
/// Leaves the follower time to reload after each.
const CREATE_INTERVAL: Duration = Duration::from_secs(3);
/// Fewer than the threads that Tomcat starts with. Before 2.3, Ranger keeps a copy of the table for each
/// thread that has loaded it, so with many threads this would measure a heap that is running out.
const WARM_UP_CLIENTS: u32 = 4;

pub(crate) fn compare(lab: &Lab) {
    let cluster = lab.cluster("writers", &["zookeeper: null", FULL_SPEED]);
    let pods = cluster.replicas::<2>();
    let bare = lab.unguarded_like(&pods[0], "writer");
    let waits = waits_during_creates(&lab.adopt("writer"), &[(&bare.kms, bare.pid())]);
    println!("During creates among {KEYS} keys, the p99 of decrypts on the bare JVM: {waits:.0?}");
    let waits = waits_during_creates(&cluster, &pods.each_ref().map(|pod| (&pod.kms, pod.pid(JVM))));
    println!("The same on the replica that writes, and on its peer: {waits:.0?}");
}

/// Each server comes with its JVM's process id. The first one writes.
fn waits_during_creates(tables: &Cluster, servers: &[(&Kms, u32)]) -> Vec<Duration> {
    let (writer, _) = servers[0];
    let decrypt = crowd::decrypt(&writer.seed("model"));
    let decrypting = |kms: &Kms, clients, pace| {
        let server = kms.address.parse().expect("an address");
        Crowd { server, request: &decrypt, clients, pace, patience: PATIENT }
    };
    tables.copy_key("model", KEYS);
    for (number, &(kms, jvm)) in servers.iter().enumerate() {
        wait::until_ok("the table is loaded", || kms.names());
        kms.create(&format!("warm{number}")).expect("the key is created");
        let crowd = decrypting(kms, WARM_UP_CLIENTS, Duration::ZERO);
        warm_up("decrypts", &[jvm], WARM_UP_ROUND, || crowd.run(Duration::ZERO, WARM_UP_ROUND));
    }
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..CREATES {
                writer.create(&format!("new{number}")).expect("the key is created");
                sleep(CREATE_INTERVAL);
            }
        });
        at_once(servers, |(kms, _)| {
            // So slow a pace that a client misses few turns while it waits.
            let crowd = decrypting(kms, 50, Duration::from_secs(1));
            let measured = crowd.run(Duration::ZERO, CREATE_INTERVAL * CREATES);
            assert_eq!(measured.failures, 0);
            measured.p99
        })
    })
}
