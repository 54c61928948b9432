//! Token throughput beside three stock servers, in one run. `docs/benchmarks.md` has the method.

use std::{io, time::Duration};

use kms_common::hadoop_xml::Configuration;
use kms_lab::{
    clients::{
        comparison::{disagreement, sides_in_turn, warm_up},
        curl::Curl,
        kms::Kms,
        load_generator::{Connection, Measured, measure, prefixed},
    },
    faults::firewall::Firewall,
    host::{
        network::{SERVERS, next_port},
        process::{cpu_time, resident_bytes},
        progress, sandbox,
        shell::{Run as _, command, line, write},
    },
    servers::{
        haproxy,
        postgres::{self, Postgres},
        ranger::dbks_site,
        standalone::{AUTHENTICATION, Release, Server, site, with_tokens_in},
        zookeeper::ZooKeeper,
    },
};

use parking_lot::Mutex;
use serde_json::{Value, json};

const RUN: Duration = Duration::from_millis(1500);
/// Two servers take turns this often within a run, so that both meet the machine in the same moods.
const TURNS: u32 = 40;
const TURN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
enum Write {
    Creates,
    Renewals,
    Cancellations,
}

/// Ready-made requests for one server.
struct Target {
    port: u16,
    decrypt: String,
    decrypt_with_cookie: String,
    /// Ends a request that has no body.
    login: String,
    tokens: Mutex<Vec<String>>,
}

impl Target {
    fn new(server: &Server) -> Self {
        server.wait_answering();
        let address = format!("127.0.0.1:{}", server.port);
        let curl = Curl::new(format!("http://{address}"));
        let key = Kms::new(address, &std::sync::Arc::default()).seed("zone");
        let cookie = curl.send("OPTIONS ?user.name=alice").cookie().expect("a cookie");
        let body = json!({"name": "zone", "iv": key.iv, "material": key.material}).to_string();
        let decrypt = |credential: &str| {
            format!(
                "POST /kms/v1/keyversion/zone@0/_eek?eek_op=decrypt HTTP/1.1\r\nHost: kms\r\n{credential}\r\n\
                 Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        Self {
            port: server.port,
            decrypt: decrypt(&format!("X-Hadoop-Delegation-Token: {}", curl.get_token("&user.name=alice"))),
            decrypt_with_cookie: decrypt(&cookie),
            login: format!(" HTTP/1.1\r\nHost: kms\r\n{cookie}\r\nContent-Length: 0\r\n\r\n"),
            tokens: Mutex::default(),
        }
    }

    fn run(&self, port: u16, time: Duration, percent: u32, write: Write) -> Measured {
        measure(
            time,
            || Connection::open(port),
            |connection| {
                if fastrand::u32(0..100) >= percent {
                    return Some(connection.http(&self.decrypt).map(drop));
                }
                self.write(connection, write)
            },
        )
    }

    /// Keeps the store's size, and so the cost of its snapshots, the same for every turn.
    fn cancel_all(&self) {
        if !self.tokens.lock().is_empty() {
            self.run(self.port, Duration::MAX, 100, Write::Cancellations);
        }
    }

    /// Until `jvms` have compiled what a load needs.
    fn warm_up(&self, percent: u32, jvms: [u32; 2]) {
        warm_up(&format!("{percent}% creates"), &jvms, RUN, || {
            let measured = self.run(self.port, RUN, percent, Write::Creates);
            self.cancel_all();
            measured
        });
    }

    /// Renewals and cancellations use the tokens that earlier runs created.
    fn write(&self, connection: &mut Connection, write: Write) -> Option<io::Result<()>> {
        let (operation, token) = match write {
            Write::Creates => {
                let reply = connection.http(&format!("GET /kms/v1/?op=GETDELEGATIONTOKEN{}", self.login));
                return Some(reply.and_then(|body| {
                    let token =
                        kms_lab::json::text(&serde_json::from_slice::<Value>(&body)?["Token"]["urlString"]);
                    self.tokens.lock().push(token);
                    Ok(())
                }));
            }
            Write::Renewals => {
                let tokens = self.tokens.lock();
                ("RENEW", tokens[fastrand::usize(..tokens.len())].clone())
            }
            Write::Cancellations => ("CANCEL", self.tokens.lock().pop()?),
        };
        Some(
            connection
                .http(&format!("PUT /kms/v1/?op={operation}DELEGATIONTOKEN&token={token}{}", self.login))
                .map(drop),
        )
    }
}

/// Settings for Ranger on a new database, and the flag that turns on key safety for it.
fn ranger_site(postgres: &Postgres, database: &str) -> (Configuration, String) {
    postgres.create_database(database);
    let mut settings = site();
    settings.merge(dbks_site(&format!("{SERVERS}:{}", postgres::PORT), database));
    let flag = format!("--dbks-site={}", write(&format!("{database}.xml"), settings.to_xml()).display());
    command("kms-sidecar", &["prepare-database", &flag]).output_text();
    (settings, flag)
}

/// Creates of nodes the size of a token's, straight to the server.
fn zookeeper_alone(port: u16, time: Duration) -> Measured {
    let number = |value: i32| value.to_be_bytes().to_vec();
    let hello = [vec![0; 12], number(30_000), vec![0; 8], prefixed(&[0; 16])].concat();
    let anyone = [number(1), number(31), prefixed(b"world"), prefixed(b"anyone")].concat();
    let (xid, create, sequential) = (number(1), number(1), number(2));
    let request = [xid, create, prefixed(b"/alone-"), prefixed(&[0; 64]), anyone, sequential].concat();
    let connect = || {
        let mut connection = Connection::open(port);
        connection.framed(&hello).expect("a session");
        connection
    };
    measure(time, connect, |connection| {
        Some(
            connection
                .framed(&request)
                .map(|reply| assert_eq!(reply[12..16], [0; 4], "ZooKeeper's error code")),
        )
    })
}

/// Prints the ratio of our rate to theirs in three runs. Each side is a process and its load.
fn compare(name: &str, targets: &[Target], sides: [(u32, &dyn Fn() -> Measured); 2]) {
    let mut ratios = Vec::new();
    for _ in 0..3 {
        let (mut rates, mut cpu) = ([0.0; 2], [Duration::ZERO; 2]);
        for side in sides_in_turn(TURNS) {
            let (pid, load) = sides[side];
            let before = cpu_time(pid);
            let measured = load();
            assert_eq!(measured.failures, 0, "{name}");
            rates[side] += measured.per_second / f64::from(TURNS);
            cpu[side] += cpu_time(pid).saturating_sub(before);
            targets.iter().for_each(Target::cancel_all);
        }
        let [ours, theirs] = [0, 1].map(|side| {
            let micros = cpu[side].div_duration_f64(TURN * TURNS) * 1e6 / rates[side];
            format!("{:.0} a second, at {micros:.0} µs of its own CPU each", rates[side])
        });
        println!("  ours: {ours}; theirs: {theirs}");
        ratios.push(rates[0] / rates[1]);
    }
    println!("{name}: {ratios:.2?}{}", disagreement(&ratios));
}

fn compare_with_peers(servers: &[Server; 4], targets: &[Target; 4], jvm: &Server) {
    let [ranger, _, hadoop, ours] = targets;
    let [ranger_pid, _, hadoop_pid, front_pid] = servers.each_ref().map(|server| server.daemon.pid());
    let mix = |target: &Target, percent| target.run(target.port, TURN, percent, Write::Creates);
    let port = next_port();
    let haproxy = haproxy::http(&format!("127.0.0.1:{port}"), &format!("127.0.0.1:{}", jvm.port));
    let step = |connection: &mut Connection| Some(connection.http(&ours.decrypt_with_cookie).map(drop));
    let proxied = || measure(TURN, || Connection::open(port), step);
    compare("Decrypts, to HAProxy", targets, [(front_pid, &|| mix(ours, 0)), (haproxy.pid(), &proxied)]);
    compare(
        "Creates, to Hadoop 3.4.3",
        targets,
        [(front_pid, &|| mix(ours, 100)), (hadoop_pid, &|| mix(hadoop, 100))],
    );
    compare(
        "10% creates, to Ranger",
        targets,
        [(front_pid, &|| mix(ours, 10)), (ranger_pid, &|| mix(ranger, 10))],
    );
}

fn main() {
    sandbox::enter_after(|| ());
    line("ip link set lo up").output_text();
    let (_firewall, postgres) = (Firewall::start(), Postgres::start());
    let zookeeper = ZooKeeper::local("", &[]);
    let stock = |release: Release, site| {
        Server::kms(release, with_tokens_in(zookeeper.port(), &format!("{release:?}"), site), &[])
    };
    let (our_site, key_safety) = ranger_site(&postgres, "ours");
    let jvm = Server::kms(Release::Ranger, our_site.clone(), &[]);
    let mut front_site = with_tokens_in(zookeeper.port(), "ours", our_site);
    let servers = [
        stock(Release::Ranger, ranger_site(&postgres, "stock").0),
        stock(Release::Hadoop33, site()),
        stock(Release::Hadoop34, site()),
        Server::front(&jvm, &front_site, std::slice::from_ref(&key_safety)),
    ];
    println!("Idle front: {:.1} MB resident", resident_bytes(servers[3].daemon.pid()) / 1e6);
    let targets = servers.each_ref().map(Target::new);
    let [.., ours] = &targets;
    progress("warming up");
    let jvms = [&servers[0], &servers[1], &servers[2], &jvm].map(|server| server.daemon.pid());
    for (target, jvm) in targets.iter().zip(jvms) {
        for percent in [0, 100, 10] {
            target.warm_up(percent, [jvm, zookeeper.pid()]);
        }
    }
    compare_with_peers(&servers, &targets, &jvm);

    println!(
        "| Requests a second (p99) | Ranger 2.0.0 | Hadoop 3.3.6 | Hadoop 3.4.3 | Front and Ranger 2.0.0 |"
    );
    println!("|---|---|---|---|---|");
    let mixes = [
        (Write::Creates, &[0, 1, 5, 10, 100][..]),
        (Write::Renewals, &[10, 100]),
        (Write::Cancellations, &[10, 100]),
    ];
    for (write, percents) in mixes {
        for &percent in percents {
            let row =
                targets.each_ref().map(|target| target.run(target.port, RUN, percent, write).to_string());
            println!("| {percent}% {} | {} |", format!("{write:?}").to_lowercase(), row.join(" | "));
        }
    }
    println!("ZooKeeper alone, creates: {}", zookeeper_alone(zookeeper.port(), RUN));

    for interval in ["update-interval", "renew-interval", "removal-scan-interval"] {
        front_site.set(format!("{AUTHENTICATION}.delegation-token.{interval}.sec"), "1");
    }
    front_site.set("kms-operator.tokens.clock-skew.sec", "1");
    let churning = Server::front(&jvm, &front_site, &[]);
    println!(
        "10% creates, a key roll and a sweep each second: {}",
        ours.run(churning.port, RUN * 4, 10, Write::Creates)
    );
    drop(churning);

    let decrypts = |time| ours.run(ours.port, time, 0, Write::Creates);
    let usual = decrypts(RUN * 2);
    zookeeper.freeze();
    println!(
        "Decrypts, usually: {usual}; with ZooKeeper frozen for 30 s: {}",
        decrypts(Duration::from_secs(30))
    );
}
