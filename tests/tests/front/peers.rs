//! Fronts that hand requests to each other. Each reaches one real JVM, and ZooKeeper, over wires of its own,
//! so that it can lose either by itself. The client never retries.

use std::{fs, sync::Arc, thread};

use kms_common::{config::property, hadoop_xml::Configuration};
use kms_lab::{
    clients::curl::Curl,
    host::{
        network::next_port,
        process::signal,
        shell::{Run as _, command, write},
    },
    servers::{
        kdc::{self, Kdc},
        standalone::{AUTHENTICATION, Release, Server, site, with_tokens_in},
    },
    wait,
};
use nix::sys::signal::Signal;

use crate::{FIXTURE, curl, quick_start, wire::Wire};

crate::tests![
    a_replica_whose_jvm_hangs_serves_through_a_peer_as_its_real_client,
    a_cut_off_replica_serves_new_tokens_and_no_staler_one_revives_a_cancelled_token,
    a_peer_that_was_cut_off_before_a_replica_started_serves_its_live_tokens,
    a_read_outlives_its_peer_and_a_write_is_never_made_twice,
    a_read_that_a_peer_failed_is_not_left_with_a_jvm_that_hangs,
    a_request_waits_while_no_replica_can_serve_unless_its_token_is_bad,
    the_peer_port_gives_nothing_to_a_caller_without_the_secret,
    a_spent_ticket_goes_to_a_peer_as_its_cookie,
    peers_need_a_shared_secret_and_no_keystore,
];

const READ: &str = "GET key/zone/_metadata";
const ALICE_READS: &str = "GET key/zone/_metadata?user.name=alice";
/// How every request and every reply begins.
const EVERYTHING: &str = "";

struct Replica {
    front: Server,
    client: Curl,
    jvm: Arc<Wire>,
    zookeeper: Arc<Wire>,
    peer_port: u16,
}

impl Replica {
    fn start(jvm: &Server, site: &Configuration, peer_port: u16, peer_ports: &[u16]) -> Self {
        let ((jvm, jvm_port), (zookeeper, zookeeper_port)) =
            (Wire::to(jvm.port), Wire::to(FIXTURE.zookeeper.port()));
        let mut flags = vec![format!("--peer-listen=127.0.0.1:{peer_port}")];
        flags.extend(peer_ports.iter().map(|port| format!("--peer=localhost:{port}")));
        let front =
            Server::front_before(jvm_port, &with_tokens_in(zookeeper_port, "peers", site.clone()), &flags);
        let client = Curl::new(format!("http://localhost:{}", front.port)).with(&["-4"]);
        Self { front, client, jvm, zookeeper, peer_port }
    }

    fn read(&self, token: &str) -> u16 {
        self.client.with_token(token).send(READ).status
    }

    fn handed_on(&self, reason: &str) -> u64 {
        self.front.count(&format!(r#"kms_front_handoffs_total{{outcome="served",reason="{reason}"}}"#))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.front.log()).unwrap()
    }

    fn lose_jvm(&self) {
        self.jvm.hold(EVERYTHING);
        wait::until("it is unready", || !self.front.is_ready());
    }

    fn lose_zookeeper(&self) {
        self.zookeeper.hold(EVERYTHING);
        wait::until("it has missed a heartbeat", || self.front.metric("kms_tokens_staleness_seconds ") > 1.5);
    }
}

fn replicas_before<const N: usize>(jvm: &Server, site: &Configuration) -> [Replica; N] {
    let ports: [u16; N] = std::array::from_fn(|_| next_port());
    let replicas = ports.map(|port| Replica::start(jvm, site, port, &ports));
    for replica in &replicas {
        wait::until("it knows its peers", || replica.front.count("kms_front_peers ") + 1 == N as u64);
    }
    replicas
}

fn replicas<const N: usize>() -> [Replica; N] {
    replicas_before(&FIXTURE.jvm, &site())
}

fn a_replica_whose_jvm_hangs_serves_through_a_peer_as_its_real_client() {
    let [a, b] = replicas();
    a.jvm.hold(EVERYTHING);
    // Before anything shows that the JVM hangs, and so long before it counts as stuck.
    a.client.send(ALICE_READS).expect(200);
    a.client.with_json(r#"{"name": "handed"}"#).send("POST keys?user.name=admin").expect(201);
    let token = a.client.get_token("&user.name=oozie&doAs=alice");
    assert_eq!(a.read(&token), 200);
    assert!(a.jvm.held() > 0 && a.handed_on("jvm_slow") > 0);

    let claim =
        r#"X-Kms-Peer: {"client":"127.0.0.1","expected":"unable","has_alternative":false,"floors":{}}"#;
    let elsewhere = a.client.with(&["--interface", "127.0.0.9", "-H", claim]);
    let as_proxy = format!("{READ}?user.name=oozie&doAs=alice");
    a.client.send(&as_proxy).expect(200);
    assert!(elsewhere.send(&as_proxy).expect(403).to_string().contains("from IP 127.0.0.9"));
    b.client.with(&["--interface", "127.0.0.9", "-H", claim]).send(&as_proxy).expect(403);
    elsewhere.send(&format!("{READ}?user.name=mallory")).expect(403);

    elsewhere
        .with(&["--interface", "127.0.0.8"])
        .with_json("{}")
        .send("POST key/handed?user.name=admin")
        .expect(200);
    wait::until("the peer has audited the roll", || b.log().contains("client=127.0.0.8"));
    assert_eq!([&a, &b].map(|replica| replica.log().matches("client=127.0.0.8").count()), [0, 1]);
    wait::until("it is unready, though it serves", || !a.front.is_ready());
    a.client.send(ALICE_READS).expect(200);
}

fn a_cut_off_replica_serves_new_tokens_and_no_staler_one_revives_a_cancelled_token() {
    let [a, b, c] = replicas();
    let new_token = |replica: &Replica| replica.client.get_token("&user.name=alice");
    let cancel = |replica: &Replica, token| {
        replica
            .client
            .send(&format!("PUT ?op=CANCELDELEGATIONTOKEN&token={token}&user.name=alice"))
            .expect(200)
    };
    let [refused_by_peer, seen_by_b, live] = [&c; 3].map(new_token);
    for token in [&refused_by_peer, &seen_by_b, &live] {
        assert_eq!([&a, &b].map(|replica| replica.read(token)), [200, 200]);
    }

    a.lose_zookeeper();
    let unseen = new_token(&a);
    cancel(&c, &refused_by_peer);
    cancel(&b, &seen_by_b);
    let forged =
        live.replacen("YWxpY2", "YWRtaW", 1).replacen("FsaWNl", "FkbWlu", 1).replacen("hbGljZ", "hZG1pb", 1);
    assert_ne!(forged, live);
    assert_eq!([&unseen, &refused_by_peer, &forged].map(|token| a.read(token)), [200, 403, 403]);
    assert!(a.handed_on("zookeeper") >= 4);

    // Now none is in step, and each has only its cache.
    drop(c);
    b.lose_zookeeper();
    assert_eq!([&live, &unseen].map(|token| a.read(token)), [200, 200]);
    assert_eq!(a.read(&seen_by_b), 200, "the fault did not bite: a has not kept the cancelled token");
    b.lose_jvm();
    assert_eq!([&live, &seen_by_b].map(|token| b.read(token)), [200, 503]);
    assert_eq!([&live, &refused_by_peer].map(|token| a.read(token)), [200, 503]);
}

fn a_peer_that_was_cut_off_before_a_replica_started_serves_its_live_tokens() {
    let ports = [next_port(), next_port()];
    let start = |port| Replica::start(&FIXTURE.jvm, &site(), port, &ports);
    let stale = start(ports[0]);
    let [live, cancelled] = [(); 2].map(|()| stale.client.get_token("&user.name=alice"));
    stale.lose_zookeeper();
    let cancel = format!("PUT ?op=CANCELDELEGATIONTOKEN&token={cancelled}&user.name=alice");
    // Through another front, so that the new one never hears of the token.
    replicas::<1>()[0].client.send(&cancel).expect(200);
    let new = start(ports[1]);
    wait::until("it knows its peer", || new.front.count("kms_front_peers ") == 1);
    assert_eq!(new.read(&live), 200);
    new.lose_jvm();
    assert_eq!(new.read(&live), 200);
    thread::scope(|scope| {
        let refused = scope.spawn(|| new.read(&cancelled));
        wait::until("the peer has not served it", || new.front.count("kms_front_held_requests ") == 1);
        new.jvm.release();
        assert_eq!(refused.join().unwrap(), 403);
    });
}

fn a_read_outlives_its_peer_and_a_write_is_never_made_twice() {
    let [a, b, c, d] = replicas();
    a.client.with_json(r#"{"name": "once"}"#).send("POST keys?user.name=admin").expect(201);
    a.lose_jvm();
    let mut peers = vec![b, c, d];
    // Strikes whichever peer has the request, while the others would serve it.
    let mut strike = |start: &str, request: &str, fault: Signal| {
        for peer in &peers {
            peer.jvm.hold(start);
        }
        thread::scope(|scope| {
            let asking = scope.spawn(|| a.client.with_json("{}").send(request));
            let holder = wait::until_ok("a peer has it", || {
                peers.iter().position(|peer| peer.jvm.held() > 0).ok_or(())
            });
            let struck = peers.remove(holder);
            assert_eq!(peers.iter().map(|peer| peer.jvm.release()).sum::<usize>(), 0);
            signal(struck.front.daemon.pid(), fault);
            struck.jvm.release();
            asking.join().unwrap()
        })
    };
    strike("GET /kms/v1/key/once", "GET key/once/_metadata?user.name=alice", Signal::SIGSTOP).expect(200);
    let roll = strike("POST /kms/v1/key/once", "POST key/once?user.name=admin", Signal::SIGKILL);
    assert_eq!((roll.status, roll.exception()), (500, "java.lang.IllegalStateException"));
    let versions = || a.client.send("GET key/once/_metadata?user.name=alice").expect(200)["versions"].take();
    wait::until("the lost roll has been made", || versions() == 2);
    wait::throughout(1, "it was made once", || versions() == 2);
}

fn a_read_that_a_peer_failed_is_not_left_with_a_jvm_that_hangs() {
    let [a, b] = replicas();
    let is_served_before_the_jvm_counts_as_stuck = || {
        a.jvm.release();
        wait::until("it is ready", || a.front.is_ready());
        let before = a.handed_on("jvm_slow");
        a.jvm.hold(EVERYTHING);
        // After this the front asks its peer first, and its own JVM next.
        a.client.send(ALICE_READS).expect(200);
        b.jvm.lose_reply_to("GET /kms/v1/key/zone");
        a.client.send(ALICE_READS).expect(200);
        b.jvm.has_lost_it() && a.handed_on("jvm_slow") == before + 2
    };
    // On a busy machine, those few seconds may be over before curl has run twice.
    assert!((0..3).any(|_| is_served_before_the_jvm_counts_as_stuck()));
}

fn a_request_waits_while_no_replica_can_serve_unless_its_token_is_bad() {
    let [a, b] = replicas();
    let [token, cancelled] = [(); 2].map(|()| a.client.get_token("&user.name=alice"));
    let cancel =
        |token| a.client.send(&format!("PUT ?op=CANCELDELEGATIONTOKEN&token={token}&user.name=alice"));
    b.jvm.hold(EVERYTHING);
    a.lose_jvm();
    b.lose_jvm();
    assert_eq!(a.client.with_token("not-a-token").send(READ).status, 503);
    thread::scope(|scope| {
        let [read, doomed] = [&token, &cancelled].map(|token| scope.spawn(|| a.read(token)));
        wait::until("both are held", || a.front.count("kms_front_held_requests ") == 2);
        // This needs no JVM.
        cancel(&cancelled).expect(200);
        assert_eq!(doomed.join().unwrap(), 503);
        b.jvm.release();
        assert_eq!(read.join().unwrap(), 200);
    });
}

fn the_peer_port_gives_nothing_to_a_caller_without_the_secret() {
    let [a] = replicas();
    for scheme in ["http", "https"] {
        let caller = Curl::new(format!("{scheme}://127.0.0.1:{}", a.peer_port)).with(&["--insecure"]);
        assert_eq!([ALICE_READS, "GET /peer/v1/state"].map(|request| caller.send(request).status), [0, 0]);
    }
    assert_eq!(curl(&a.front).send("GET /peer/v1/state").status, 404);

    let mut other_secret = site();
    other_secret.set(property::SIGNER_SECRET_FILE, write("another-secret", "another").display().to_string());
    let port = next_port();
    let flags = [format!("--peer-listen=127.0.0.1:{port}"), format!("--peer=127.0.0.1:{}", a.peer_port)];
    let stranger = Server::front_at("127.0.0.1", next_port(), &FIXTURE.jvm, &other_secret, &flags);
    wait::until("it has tried", || {
        fs::read_to_string(stranger.log()).unwrap().contains("a peer does not answer")
    });
    assert_eq!([&stranger, &a.front].map(|front| front.count("kms_front_peers ")), [0, 0]);
}

fn a_spent_ticket_goes_to_a_peer_as_its_cookie() {
    let (kdc, mut site) = (Kdc::start(), site());
    site.set(property::AUTHENTICATION_TYPE, "kerberos");
    site.set(format!("{AUTHENTICATION}.kerberos.keytab"), kdc.keytab("http", &["HTTP/localhost"]));
    site.set(format!("{AUTHENTICATION}.kerberos.principal"), "*");
    // One JVM, so a ticket that came to it twice would be refused as a replay.
    let jvm =
        Server::kms(Release::Hadoop34, site.clone(), &[quick_start(), vec![kdc::java_option()]].concat());
    let [a, b] = replicas_before(&jvm, &site);
    let alice = a.client.with_ticket(&kdc.log_in("alice", &kdc.keytab("alice", &["alice"])));
    alice.send("GET keys/names").expect(200);

    let tickets = || [&a, &b].map(|replica| replica.jvm.tickets_sent());
    let before = tickets();
    // Logins go on, as they do while a thread holds the key lock.
    a.jvm.hold("GET /kms/v1/keys/");
    let answer = alice.send("GET keys/names");
    assert!(answer.status == 200 && answer.cookie().is_some(), "{answer:?}");
    assert_eq!(tickets().iter().sum::<usize>(), before.iter().sum::<usize>() + 1);

    a.lose_jvm();
    let before = tickets();
    alice.get_token("");
    assert_eq!(tickets(), [before[0], before[1] + 1]);
}

fn peers_need_a_shared_secret_and_no_keystore() {
    let refusal = |site: &Configuration, flags: &[&str]| {
        let mut front = command("kms-token-manager", &["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]);
        front.args(["--upstream=http://127.0.0.1:1", "--peer-listen=127.0.0.1:0", "--peer=127.0.0.1:1"]);
        front
            .arg("--kms-site")
            .arg(write("refused/kms-site.xml", site.to_xml()))
            .args(flags)
            .attempt("")
            .unwrap_err()
    };
    assert!(refusal(&site(), &["--keystore-dir=/"]).contains("cannot be used with"));
    assert!(refusal(&Configuration::default(), &[]).contains("needs a cookie secret"));
}
