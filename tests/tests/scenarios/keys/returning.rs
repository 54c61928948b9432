//! A front that goes and comes back while its JVM lives.

use kms_lab::{
    Lab,
    clients::kms::DataKey,
    faults::tripwire::Fault,
    kubernetes::pod::{FRONT, JVM, Pod},
    lab::cluster::{Cluster, LATER_RANGER, THROUGH_TRIPWIRE},
    wait,
};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use super::steps::{
    DEREGISTER, assert_left_alone, is_leased, is_registered, restart_fronts, wait_lease_free,
    wait_next_front, wait_restart_needed,
};

crate::scenarios![
    a_front_that_was_away_knows_what_its_jvm_holds,
    it_also_knows_where_the_kms_can_be_refreshed,
];

fn a_front_that_was_away_knows_what_its_jvm_holds(lab: &Lab) {
    lab.shorten_back_off();
    let cluster = lab.cluster("away", &[THROUGH_TRIPWIRE]);
    let [pod, other] = cluster.replicas();
    misses_a_delete(lab, &cluster, &pod, &other);
    misses_nothing(&cluster, &pod, &other);
    dies_in_a_write_that_ends_whole(lab, &cluster, &other, &pod);
    dies_before_its_jvm_has_written(lab, &cluster, &other, &pod);
    cluster.audit();
}

fn it_also_knows_where_the_kms_can_be_refreshed(lab: &Lab) {
    lab.shorten_back_off();
    let cluster = lab.cluster("away-later", &[THROUGH_TRIPWIRE, LATER_RANGER]);
    let [pod, other] = cluster.replicas();
    misses_a_delete(lab, &cluster, &pod, &other);
    misses_nothing(&cluster, &pod, &other);
    assert_eq!(pod.restarts(JVM), 0);
    cluster.audit();
}

/// One name is used again before the front is back on the register, and one after.
fn misses_a_delete(lab: &Lab, cluster: &Cluster, pod: &Pod, other: &Pod) {
    let can_invalidate = pod.front().keys.unwrap().can_invalidate;
    // The other replica never serves these, so it can drop them with no restart.
    let [early, late] = pod.without_peers(|kms| {
        ["early", "late"].map(|key| {
            other.kms.create(key).unwrap();
            kms.generate(key).unwrap()
        })
    });
    let jvm = pod.pid(JVM);

    // The kubelet starts the next front at once, so the outage keeps it off the register.
    lab.tripwire.arm_outage(&pod.ip, DEREGISTER, None);
    restart_fronts(&[(pod, SIGTERM)]);
    assert!(!is_registered(cluster, pod) && pod.pid(JVM) == jvm);
    other.kms.delete("early").unwrap();
    other.kms.delete("late").unwrap();
    wait::until_ok("the name is free", || other.kms.create("early"));
    cluster.wait_peers();
    assert!(!serves_only_the_new_key(pod, other, &early), "it cannot know what was deleted");

    lab.tripwire.disarm();
    wait::until("the front is back on the register", || is_registered(cluster, pod));
    wait::until_ok("the name is free", || other.kms.create("late"));
    wait::until("the replica serves both new keys", || {
        [&early, &late].map(|old| serves_only_the_new_key(pod, other, old)) == [true; 2]
    });
    assert_left_alone(pod, u64::from(!can_invalidate));
    assert_left_alone(other, 0);
}

/// Returns false if it refuses the key, or leaves it to its peer.
#[track_caller]
fn serves_only_the_new_key(pod: &Pod, other: &Pod, old: &DataKey) -> bool {
    assert_ne!(pod.kms.decrypt(old).ok(), old.plaintext, "it decrypted under the deleted {}", old.version);
    let hand_offs = pod.hand_offs();
    let Ok(issued) = pod.kms.generate(old.version.trim_end_matches("@0")) else { return false };
    other.kms.assert_decrypts(&issued);
    pod.hand_offs() == hand_offs
}

fn misses_nothing(cluster: &Cluster, pod: &Pod, other: &Pod) {
    let (served, restarts) = (pod.kms.seed("served"), pod.restarts(JVM));
    other.kms.create("unserved").unwrap();
    for signal in [SIGKILL, SIGTERM] {
        restart_fronts(&[(pod, signal)]);
        assert_left_alone(pod, restarts);
        pod.kms.assert_decrypts(&served);
    }
    other.kms.delete("unserved").unwrap();
    wait::until("every replica has dropped the key", || {
        cluster.sql("SELECT count(*) FROM kms_operator_pending") == ["0"]
    });
    pod.kms.assert_decrypts(&other.kms.seed("unserved"));
    assert_left_alone(pod, restarts);
}

/// Kills the front while its JVM's create waits at the statement that the tripwire is armed to hold.
fn kill_front_in_create(lab: &Lab, cluster: &Cluster, writer: &Pod, key: &str) {
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| writer.kms.create(key));
        lab.tripwire.wait_tripped();
        assert!(is_leased(cluster, key));
        writer.kill(FRONT);
        assert_eq!(writing.join().unwrap().unwrap_err().status, 0);
    });
}

fn dies_in_a_write_that_ends_whole(lab: &Lab, cluster: &Cluster, writer: &Pod, other: &Pod) {
    let restarts = writer.restarts(FRONT);
    lab.tripwire.arm_kind(&writer.ip, "COMMIT", 2, Fault::Hold);
    kill_front_in_create(lab, cluster, writer, "whole");
    assert_eq!(cluster.rows("whole").len(), 1, "half of it is stored");
    lab.tripwire.disarm();
    wait_next_front(writer, restarts);
    wait_lease_free(cluster);
    assert_eq!(cluster.rows("whole"), ["whole", "whole@0"]);
    assert_left_alone(writer, 0);
    other.kms.assert_decrypts(&writer.kms.generate("whole").unwrap());
    writer.by_itself(|kms| kms.roll("whole")).unwrap();
}

/// The JVM goes on at the moment when the lease is free, which is when a permit that outlived it would tell.
fn dies_before_its_jvm_has_written(lab: &Lab, cluster: &Cluster, writer: &Pod, other: &Pod) {
    let (restarts, refused_before) = (writer.restarts(FRONT), refused_sessions(writer));
    // With no peer to stand in, the restart waits, and so cannot end the JVM before it has tried.
    writer.without_peers(|_| {
        lab.tripwire.arm(&writer.ip, 0, Fault::Hold);
        kill_front_in_create(lab, cluster, writer, "unwritten");
        writer.nudge_kubelet();
        wait_lease_free(cluster);
        lab.tripwire.disarm();
        wait_next_front(writer, restarts);
        wait::until("the JVM has tried to write", || refused_sessions(writer) > refused_before);
    });
    wait_restart_needed(writer, "unwritten");
    assert_eq!(cluster.rows("unwritten"), [""; 0]);
    other.kms.seed("unwritten");
}

fn refused_sessions(pod: &Pod) -> u64 {
    let metrics = pod.metrics();
    let refused = metrics.lines().filter(|line| line.contains("cause=\"refused\""));
    refused.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}
