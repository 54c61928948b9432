//! Replicas follow the database, and serve from cache without it.

use std::sync::atomic::{AtomicU32, Ordering};

use kms_lab::{
    Lab,
    clients::kms::DataKey,
    faults::tripwire::{self, Fault},
    host::shell::Run as _,
    kubernetes::{
        images,
        kubectl::kubectl,
        pod::{JVM, Pod},
    },
    lab::cluster::{Cluster, LATER_RANGER, THROUGH_TRIPWIRE},
    servers::postgres,
    wait::{self, timed},
};

crate::scenarios![
    replicas_follow_rolls_and_deletes,
    replicas_follow_where_the_kms_can_be_refreshed,
    without_postgres_cached_keys_work_and_nothing_restarts,
];

/// Long, so that it has many spellings.
const KEY: &str = "encryptionzone";
const UPPER_CASE_KEY: &str = "ENCRYPTIONZONE";

fn replicas_follow_rolls_and_deletes(lab: &Lab) {
    let cluster = lab.cluster("follow", &[]);
    follow(lab, &cluster, &lab.image);
    cluster.audit();
}

fn replicas_follow_where_the_kms_can_be_refreshed(lab: &Lab) {
    let cluster = lab.cluster("refresh", &[LATER_RANGER]);
    follow(lab, &cluster, images::LATER_RANGER);
    assert!(cluster.replicas::<2>().iter().all(|pod| pod.restarts(JVM) == 0));

    // A pod that is cut off and then killed never deregisters.
    let [writer, lost] = cluster.replicas();
    lab.firewall.cut_off(&lost.ip);
    writer.kms.delete(KEY).unwrap();
    assert!(writer.kms.create(KEY).unwrap_err().body.contains(&lost.name));
    kubectl(&["delete", "pod", &lost.name, "--grace-period=1"]).output_text();
    wait::until_ok("the pod is known to be gone", || writer.kms.create(KEY));
    cluster.wait_ready();
    cluster.audit();
}

/// The front's word counts only for an image that the lab does not know.
fn can_invalidate(pod: &Pod, image: &str) -> bool {
    let reported = pod.front().keys.unwrap().can_invalidate;
    if [images::RANGER, images::LATER_RANGER].contains(&image) {
        assert_eq!(reported, image == images::LATER_RANGER, "whether {image} can invalidate");
    }
    reported
}

/// Ranger caches by spelling, so under a new one it issues the version that its loaded table has.
fn unused_spelling() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let capitals = NEXT.fetch_add(1, Ordering::Relaxed);
    let letter = |(index, letter): (usize, char)| {
        if capitals & (1 << index) == 0 { letter } else { letter.to_ascii_uppercase() }
    };
    KEY.char_indices().map(letter).collect()
}

/// Until `pod` issues the version under the spelling. Returns the data key.
#[track_caller]
fn wait_issuing(pod: &Pod, version: u32, spelling: impl Fn() -> String) -> DataKey {
    wait::until_ok(&format!("{} issues version {version}", pod.name), || {
        let spelling = spelling();
        match pod.by_itself(|kms| kms.generate(&spelling)) {
            Ok(issued) if issued.version == format!("{spelling}@{version}") => Ok(issued),
            other => Err(other.map(|issued| issued.version)),
        }
    })
}

fn follow(lab: &Lab, cluster: &Cluster, image: &str) {
    let [writer, follower] = cluster.replicas();
    let can_invalidate = can_invalidate(&follower, image);
    let assert_both_follow = |version: u32| {
        let pairs = [(&follower, &writer), (&writer, &follower)];
        // Both issue before either decrypts: a request for an unknown version makes a replica catch up.
        let issued = pairs.map(|(issuer, _)| wait_issuing(issuer, version, unused_spelling));
        for ((issuer, reader), data_key) in pairs.iter().zip(&issued) {
            reader.kms.assert_decrypts(data_key);
            for cached in [KEY, UPPER_CASE_KEY] {
                let data_key = if can_invalidate {
                    wait_issuing(issuer, version, || cached.to_owned())
                } else {
                    // It may be of an older version, which has to stay good.
                    issuer.kms.generate(cached).unwrap()
                };
                reader.kms.assert_decrypts(&data_key);
            }
        }
    };
    writer.kms.seed("bystander");
    writer.kms.seed(KEY);
    for pod in [&writer, &follower] {
        for cached in [UPPER_CASE_KEY, KEY] {
            pod.by_itself(|kms| kms.generate(cached)).unwrap();
        }
    }

    writer.kms.roll(KEY).unwrap();
    follower.kms.assert_decrypts(&writer.kms.generate(KEY).unwrap());
    assert_both_follow(1);

    let foreign =
        lab.unguarded_from(image, &format!("{}-foreign", cluster.name), &cluster.name, &cluster.ledger);
    foreign.kms.roll(KEY).unwrap();
    follower.kms.assert_decrypts(&foreign.kms.generate(KEY).unwrap());
    assert_both_follow(2);

    // With no request that would make either catch up.
    foreign.kms.roll(KEY).unwrap();
    assert_both_follow(3);

    lab.firewall.cut_off(&follower.ip);
    foreign.kms.delete(KEY).unwrap();
    wait::until("the connected replica stops issuing", || writer.kms.generate(KEY).is_err());
    writer.wait_serving();
    wait::until("it says that the key is gone", || {
        writer.kms.generate(KEY).is_err_and(|refusal| !refusal.is_retryable())
    });
    wait::until("the staleness shows", || follower.metric("kms_keys_stale_seconds") > 2.0);
    // Its own JVM still has the key, and serves it until the front has heard that its peer is fit again.
    wait::until("the peer refuses for it", || follower.kms.generate(KEY).is_err());
    assert!(!follower.through_peer(|kms| kms.generate(KEY)).unwrap_err().is_retryable());
    let refusal = writer.kms.create(KEY).unwrap_err();
    assert!(refusal.is_retryable() && refusal.body.contains(&follower.name), "{refusal:?}");

    lab.firewall.heal();
    wait::until_ok("the name is free", || writer.kms.create(KEY));
    follower.wait_serving();
    for (issuer, reader) in [(&follower, &writer), (&writer, &follower)] {
        for spelling in [KEY, UPPER_CASE_KEY] {
            let data_key = issuer.by_itself(|kms| kms.generate(spelling)).unwrap();
            assert_eq!(data_key.version, format!("{spelling}@0"));
            reader.kms.assert_decrypts(&data_key);
        }
    }
}

fn without_postgres_cached_keys_work_and_nothing_restarts(lab: &Lab) {
    let cluster = lab.cluster("outage", &[THROUGH_TRIPWIRE, "replicas: 1"]);
    let [pod] = cluster.replicas();
    let data_key = pod.kms.seed("zone");
    pod.kms.assert_decrypts(&data_key);

    // A refresh that hangs is cut off before it can become the outage.
    let foreign = lab.unguarded("outage-foreign", "outage", &cluster.ledger);
    lab.tripwire.arm(&pod.ip, 0, Fault::Hold);
    foreign.kms.create("news").unwrap();
    lab.tripwire.wait_tripped();
    pod.kms.assert_decrypts(&data_key);
    wait::until("its session is reset", || {
        pod.metrics().lines().any(|line| line.contains("cause=\"refused\"") && !line.ends_with(" 0"))
    });
    lab.tripwire.disarm();
    wait::until_ok("the refresh is done again", || pod.kms.generate("news"));
    pod.kms.assert_decrypts(&data_key);

    // The outage begins in mid-write, so the write is unverified all through it.
    lab.tripwire.arm(&pod.ip, 5, Fault::Hold);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| pod.kms.create("interrupted"));
        lab.tripwire.wait_tripped();
        lab.firewall.close_port(tripwire::PORT);
        lab.firewall.close_port(postgres::PORT);
        assert!(writing.join().unwrap().unwrap_err().is_retryable());
    });
    lab.tripwire.disarm();
    cluster.wait_condition("DependenciesReachable", "PostgreSQL");
    // A read is held in case the outage is short. After that, it waits only as long as a reconnection would take.
    assert!(pod.kms.names().unwrap_err().is_retryable());
    let write = (timed(|| pod.kms.create("new").unwrap_err()), 0..2);
    let read = (timed(|| pod.kms.names().unwrap_err()), 2..5);
    for ((refusal, took), seconds) in [write, read] {
        assert!(refusal.is_retryable() && refusal.body.contains("PostgreSQL"), "{refusal:?}");
        assert!(seconds.contains(&took.as_secs()), "{took:?}");
    }
    let keys = pod.front().keys.unwrap();
    assert!(
        keys.unverified_key.as_deref() == Some("interrupted") || keys.restart_needed.is_some(),
        "{keys:?}"
    );
    wait::until_ok("cached keys work", || pod.kms.decrypt(&data_key));
    wait::throughout(8, "the JVM is left alone", || {
        pod.kms.decrypt(&data_key).ok() == data_key.plaintext && pod.restarts(JVM) == 0
    });

    lab.firewall.heal();
    wait::until("the JVM restarts now that it can", || pod.restarts(JVM) == 1);
    pod.wait_serving();
    pod.kms.seed("interrupted");
    cluster.audit();
}
