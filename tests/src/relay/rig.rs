//! One case's network: a client namespace, which the calling thread enters, and a firewall between
//! it and the servers. Ports and faults are therefore the case's own.

use std::{
    process::Command,
    sync::atomic::{AtomicU8, Ordering},
};

use nix::sched::{CloneFlags, unshare};

use crate::{
    firewall::inside,
    postgres,
    shell::{Daemon, Run as _, line, repository},
};

pub struct Rig {
    pub number: u8,
    /// The servers' address, as this case sees it. `spare` and `server_v6` reach them too.
    pub server: String,
    pub spare: String,
    pub server_v6: String,
    _delay_line: Option<Daemon>,
}

impl Rig {
    pub fn enter() -> Self {
        Self::with_delay(0)
    }

    /// Adds this much to each round trip.
    pub fn with_delay(millis: u32) -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let n = NEXT.fetch_add(1, Ordering::Relaxed);
        unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace for this thread");
        let ip = |step: &str| line(&format!("ip {step}")).output_text();
        let wall = format!("wall{n}");
        ip(&format!("netns add {wall}"));
        let delay_line = (millis > 0).then(|| super::middleboxes::delay_line(n, millis));
        ip(&match delay_line {
            Some(_) => format!("link set client netns {wall}"),
            None => format!("link add out type veth peer name client netns {wall}"),
        });
        ip(&format!("-n {wall} link add servers type veth peer name in{n} netns servers"));
        ip("link set lo up");
        for (namespace, link, net, host) in [
            (String::new(), "out", 80, 1),
            (format!("-n {wall}"), "client", 80, 2),
            (format!("-n {wall}"), "servers", 81, 1),
            ("-n servers".to_owned(), &format!("in{n}"), 81, 2),
        ] {
            let steps = format!(
                "address add 10.{net}.{n}.{host}/24 dev {link}\naddress add fd{net}:{n}::{host}/64 dev {link} nodad\n\
                 link set {link} up\n"
            );
            line(&format!("ip {namespace} -batch -")).attempt(&steps).expect("addresses");
        }
        for step in [
            format!("-n servers address add 10.81.{n}.3/24 dev in{n}"),
            format!("route add 10.81.{n}.0/24 via 10.80.{n}.2"),
            format!("route add fd81:{n}::/64 via fd80:{n}::2"),
            format!("-n servers route add 10.80.{n}.0/24 via 10.81.{n}.1"),
            format!("-n servers route add fd80:{n}::/64 via fd81:{n}::1"),
        ] {
            ip(&step);
        }
        let rig = Self {
            number: n,
            server: format!("10.81.{n}.2"),
            spare: format!("10.81.{n}.3"),
            server_v6: format!("[fd81:{n}::2]"),
            _delay_line: delay_line,
        };
        rig.wall("nft -f").arg(repository().join("tests/config/firewall.nft")).output_text();
        for (setting, value) in
            [("ipv4/ip_forward", 1), ("ipv6/conf/all/forwarding", 1), ("netfilter/nf_conntrack_tcp_loose", 0)]
        {
            rig.set(setting, value);
        }
        rig
    }

    /// The shared PostgreSQL, without the relay.
    pub fn direct(&self) -> String {
        format!("{}:{}", self.server, postgres::PORT)
    }

    pub fn forget_everything(&self) {
        self.wall("conntrack --flush").output_text();
    }

    pub fn forget_idle_flows_after(&self, seconds: u64) {
        self.set("netfilter/nf_conntrack_tcp_timeout_established", seconds);
    }

    /// Drops the packets that an nftables expression matches, until `heal`.
    pub fn drop_packets(&self, matching: &str) {
        self.nft(&format!("add rule inet firewall faults {matching} counter drop"));
    }

    pub fn lose_packets(&self, percent: u8) {
        self.drop_packets(&format!("numgen random mod 100 < {percent}"));
    }

    /// How many packets the faults have dropped.
    pub fn dropped(&self) -> u64 {
        let rules = self.nft("list chain inet firewall faults");
        rules.split("packets ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum()
    }

    pub fn heal(&self) {
        self.nft("flush chain inet firewall faults");
    }

    /// Hides the client's addresses and ports from the servers.
    pub fn masquerade(&self) {
        self.nft("add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }");
        self.nft("add rule ip nat out oifname servers masquerade random");
        // Or it would answer a forgotten flow's retransmission with a reset of its own.
        self.nft("add chain ip nat in { type filter hook input priority 0; policy drop; }");
    }

    fn nft(&self, statement: &str) -> String {
        self.wall("nft").arg(statement).output_text()
    }

    fn set(&self, setting: &str, value: u64) {
        self.wall(&format!("tee /proc/sys/net/{setting}"))
            .attempt(&value.to_string())
            .expect("a firewall setting");
    }

    fn wall(&self, words: &str) -> Command {
        inside(&format!("wall{}", self.number), words)
    }
}
