//! More requests for data keys than the JVM can serve.

use std::{slice, thread, time::Duration};

use kms_lab::{
    Lab,
    clients::{crowd::Crowd, load_generator::Measured},
    kubernetes::pod::Pod,
};

use crate::{
    side::{CLIENTS, IMPATIENT, Load, PATIENT, RAMP, SATURATING, Side},
    table::{print_header, print_row},
};

/// Long, since a bare JVM may answer nobody new for a while.
const FLOOD: Duration = Duration::from_secs(30);

pub(crate) fn compare(lab: &Lab, pod: &Pod) {
    let bare = lab.unguarded_like(pod, "bare");
    let sides = [Side::bare(&bare), Side::ours(slice::from_ref(pod))];
    print_header();
    let capacity = print_row("32 clients", &sides, SATURATING);
    for patience in [PATIENT, IMPATIENT] {
        for times in [1, 3, 10] {
            print_row(
                &format!("Load {times}, clients wait {patience:?}"),
                &sides,
                Load::of(times, capacity, patience),
            );
        }
    }
    for clients in [3 * CLIENTS, 10 * CLIENTS] {
        let [bare, ours] = sides.each_ref().map(|side| decrypts_in_flood(side, clients));
        println!(
            "Decrypts a second (p99) beside a flood of {clients} clients: {bare} bare, {ours} behind the front"
        );
    }
}

fn decrypts_in_flood(side: &Side, clients: u32) -> Measured {
    let flood = side.crowd(side.servers[0], Load { clients, ..SATURATING });
    let other_user = Crowd { request: &side.decrypt, clients: 50, pace: Duration::from_secs(1), ..flood };
    let measured = thread::scope(|scope| {
        scope.spawn(|| flood.run(RAMP, FLOOD));
        thread::sleep(RAMP);
        other_user.run(Duration::ZERO, FLOOD)
    });
    side.wait_idle();
    measured
}
