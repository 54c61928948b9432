//! Two replicas beside one bare JVM: writes to a large table, and an overload that both share.

use std::{
    thread::{self, sleep},
    time::Duration,
};

use kms_lab::{
    Lab,
    clients::{concurrent::at_once, crowd::Crowd},
    kubernetes::pod::Pod,
    lab::cluster::Cluster,
    wait,
};

use crate::{
    side::{FULL_SPEED, IMPATIENT, Load, PATIENT, SATURATING, Side},
    table::{print_header, print_row},
};

const KEYS: usize = 5000;
const CREATES: u32 = 8;
/// Leaves the follower time to reload after each.
const CREATE_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) fn compare(lab: &Lab) {
    let cluster = lab.cluster("pair", &["zookeeper: null", FULL_SPEED]);
    let pods = cluster.replicas::<2>();
    let bare = lab.unguarded_like(&pods[0], "alone");
    let sides = [Side::bare(&bare), Side::ours(&pods)];
    shared_overload(&sides, &pods);

    let alone = lab.adopt("alone");
    for (name, side, tables) in [("bare JVM", 0, &alone), ("writer, and on its peer", 1, &cluster)] {
        let waits = waits_during_creates(tables, &sides[side]);
        println!("During creates among {KEYS} keys, the p99 of decrypts on the {name}: {waits:.0?}");
    }
}

fn shared_overload(sides: &[Side; 2], pods: &[Pod]) {
    let capacity = sides[0].take_turn(SATURATING).per_second;
    let hand_offs = || pods.iter().map(Pod::hand_offs).sum::<u64>();
    let before = hand_offs();
    print_header();
    for patience in [PATIENT, IMPATIENT] {
        print_row(&format!("Load 10, clients wait {patience:?}"), sides, Load::of(10, capacity, patience));
    }
    println!("The replicas handed on {} requests", hand_offs() - before);
}

/// The first server writes.
fn waits_during_creates(tables: &Cluster, Side { servers, decrypt, .. }: &Side) -> Vec<Duration> {
    tables.copy_key("load", KEYS);
    for (number, kms) in servers.iter().enumerate() {
        wait::until_ok("the table is loaded", || kms.names());
        kms.create(&format!("warm{number}")).expect("the key is created");
    }
    sleep(CREATE_INTERVAL);
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..CREATES {
                servers[0].create(&format!("new{number}")).expect("the key is created");
                sleep(CREATE_INTERVAL);
            }
        });
        at_once(servers, |kms| {
            // So slow a pace that a client misses few turns while it waits.
            let (server, pace) = (kms.address.parse().expect("an address"), Duration::from_secs(1));
            let crowd = Crowd { server, request: decrypt, clients: 50, pace, patience: PATIENT };
            let measured = crowd.run(Duration::ZERO, CREATE_INTERVAL * CREATES);
            assert_eq!(measured.failures, 0);
            measured.p99
        })
    })
}
