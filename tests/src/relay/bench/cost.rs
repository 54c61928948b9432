//! What relaying costs, in throughput, processor time and memory.

use std::{process::Command, thread::sleep, time::Duration};

use super::{HAPROXY, median};
use crate::{
    clients::comparison::disagreement,
    host::{
        process::{cpu_time, queued_time, resident_bytes},
        shell::{Daemon, Run as _, line, write},
    },
    relay::{
        RELAY, Rig,
        postgres::{Standby, TRUSTED_USER},
    },
    servers::haproxy,
    wait,
};

const RUNS: usize = 3;
/// In each run. Many short rounds follow the machine's drift better than a few long ones.
const ROUNDS: usize = 15;
/// One keepalive period, so that every session's ping is counted.
const IDLE: Duration = Duration::from_secs(30);

pub fn throughput() {
    let rig = Rig::enter();
    let direct = rig.direct();
    pgbench(&direct, "-i -q").output_text();
    let (haproxy, relay) = (haproxy::tcp(HAPROXY, &direct, ""), rig.relay(&direct));
    let paths = [(&*direct, &relay.process), (HAPROXY, &haproxy), (RELAY, &relay.process)];
    println!(
        "| Clients | Direct, tps | HAProxy, tps | Relay, tps | Relay ÷ HAProxy (each run) | Running, µs each: HAProxy, relay | Waiting for a core, µs each: HAProxy, relay |"
    );
    println!("|---|---|---|---|---|---|---|");
    for clients in [1, 32] {
        let options = format!("-S -T 2 -c {clients}");
        // The first round only warms the caches.
        let rounds: Vec<_> =
            (0..=RUNS * ROUNDS).map(|number| round(number, &paths, &options)).skip(1).collect();
        let column = |rounds: &[[f64; 8]], index: usize| {
            median(&mut rounds.iter().map(|round| round[index]).collect::<Vec<_>>())
        };
        let [bare, theirs, ours, ratio, their_cost, our_cost, their_wait, our_wait] =
            std::array::from_fn(|index| column(&rounds, index));
        let runs: Vec<_> = rounds.chunks(ROUNDS).map(|run| column(run, 3)).collect();
        let warning = disagreement(&runs);
        println!(
            "| {clients} | {bare:.0} | {theirs:.0} | {ours:.0} | {ratio:.2} {runs:.2?}{warning} \
             | {their_cost:.1}, {our_cost:.1} | {their_wait:.1}, {our_wait:.1} |"
        );
    }
}

/// The three rates, the relay's ratio to HAProxy, and their costs. The proxies take turns to go first.
fn round(number: usize, paths: &[(&str, &Daemon); 3], options: &str) -> [f64; 8] {
    let mut results = [Measured::default(); 3];
    for index in if number.is_multiple_of(2) { [0, 1, 2] } else { [0, 2, 1] } {
        let (address, proxy) = paths[index];
        results[index] = run(address, options, proxy);
    }
    let [bare, theirs, ours] = results;
    let ratio = ours.rate / theirs.rate;
    [bare.rate, theirs.rate, ours.rate, ratio, theirs.running, ours.running, theirs.queued, ours.queued]
}

pub fn sessions() {
    let (rig, _server) = (Rig::enter(), Standby::start(5450, "-N 2200"));
    let server = format!("{}:5450", rig.server);
    let [busy, idle] = [("busy.sql", "SELECT 1;"), ("idle.sql", "SELECT 1;\n\\sleep 100 s")]
        .map(|(name, script)| write(name, script).display().to_string());
    println!(
        "| Sessions | HAProxy, MB | Relay, MB | HAProxy, µs each | Relay, µs each | Relay idle, % of a core |"
    );
    println!("|---|---|---|---|---|---|");
    for count in [100, 1000] {
        let (haproxy, relay) = (haproxy::tcp(HAPROXY, &server, ""), rig.relay(&server));
        let holders =
            [HAPROXY, RELAY].map(|at| pgbench(at, &format!("-f {idle} -c {count}")).daemon("pgbench"));
        wait::until("every session is open", || {
            line("ss -Htn state established dport = :5450").output_text().lines().count() == 2 * count
        });
        sleep(Duration::from_secs(1));
        let [theirs, ours] = [&haproxy, &relay.process].map(|proxy| resident_bytes(proxy.pid()) / 1e6);
        let before = cpu_time(relay.process.pid()).as_secs_f64();
        sleep(IDLE);
        let idling = (cpu_time(relay.process.pid()).as_secs_f64() - before) / IDLE.as_secs_f64() * 100.0;
        drop(holders);
        let options = format!("-f {busy} -c {count} -t {}", 50_000 / count);
        let [their_cost, our_cost] = [(HAPROXY, &haproxy), (RELAY, &relay.process)]
            .map(|(at, proxy)| run(at, &options, proxy).running);
        println!("| {count} | {theirs:.1} | {ours:.1} | {their_cost:.1} | {our_cost:.1} | {idling:.2} |");
    }
}

fn pgbench(address: &str, options: &str) -> Command {
    line(&format!(
        "prlimit --nofile=4096 pgbench -n {options} postgresql://{TRUSTED_USER}@{address}/postgres?sslmode=disable"
    ))
}

/// Transactions a second, and the proxy's microseconds for each.
#[derive(Clone, Copy, Default)]
struct Measured {
    rate: f64,
    running: f64,
    queued: f64,
}

fn run(address: &str, options: &str, proxy: &Daemon) -> Measured {
    let times = || [cpu_time, queued_time].map(|time| time(proxy.pid()).as_secs_f64() * 1e6);
    let before = times();
    let output = pgbench(address, options).output_text();
    let (after, count) = (times(), number_after(&output, "actually processed:"));
    let [running, queued] = [0, 1].map(|index| (after[index] - before[index]) / count);
    Measured { rate: number_after(&output, "tps ="), running, queued }
}

fn number_after(text: &str, label: &str) -> f64 {
    let word = text.split_once(label).and_then(|(_, rest)| rest.trim_start().split([' ', '/', '\n']).next());
    word.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {label:?} in {text}"))
}
