//! Two replicas beside one bare JVM, under an overload that both share.

use kms_lab::{Lab, kubernetes::pod::Pod};

use crate::{
    side::{FULL_SPEED, IMPATIENT, Load, PATIENT, SATURATING, Side},
    table::{print_header, print_row},
    watch::print_readiness_during,
};

pub(crate) fn compare(lab: &Lab) {
    let cluster = lab.cluster("pair", &["zookeeper: null", FULL_SPEED]);
    let pods = cluster.replicas::<2>();
    let bare = lab.unguarded_like(&pods[0], "alone");
    let sides = [Side::bare(&bare), Side::ours(&pods)];
    let capacity = sides[0].take_turn(SATURATING).per_second;
    let hand_offs = || pods.iter().map(Pod::hand_offs).sum::<u64>();
    let before = hand_offs();
    print_readiness_during(&cluster, &pods[0], || {
        print_header();
        for patience in [PATIENT, IMPATIENT] {
            print_row(
                &format!("Load 10, clients wait {patience:?}"),
                &sides,
                Load::of(10, capacity, patience),
            );
        }
    });
    println!("The replicas handed on {} requests", hand_offs() - before);
}
