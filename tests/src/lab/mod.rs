//! The whole lab: the node with the operator on it, the servers, and the firewall between them.

pub mod cluster;
pub mod unguarded;

use std::{sync::OnceLock, time::Instant};

use crate::{
    faults::{
        firewall::Firewall,
        tripwire::{self, Tripwire},
    },
    host::{progress, sandbox, shell::Run as _},
    kubernetes::{
        OPERATOR_NAMESPACE, images,
        kubectl::{self, kubectl},
        kubelet::{self, Timers},
        node, operator,
        pod::Pod,
        prometheus::Prometheus,
    },
    servers::{
        postgres::{self, Postgres},
        ranger::MASTER_PASSWORD,
        zookeeper::ZooKeeper,
    },
};

/// Builds the images and enters the sandbox, which `Lab::start` needs.
pub fn enter_sandbox() {
    sandbox::enter_after(|| {
        progress("building the images");
        images::build_for_lab();
    });
}

pub struct Lab {
    pub firewall: Firewall,
    pub postgres: Postgres,
    pub zookeeper: ZooKeeper,
    pub tripwire: Tripwire,
    /// The KMS under test.
    pub image: String,
    prometheus: OnceLock<Prometheus>,
}

impl Lab {
    /// Call after `enter_sandbox`. `KMS_LAB_IMAGE` names an image archive to use instead of Ranger 2.0.0.
    pub fn start() -> Self {
        let began = Instant::now();
        progress("starting the firewall, PostgreSQL and ZooKeeper");
        node::make_network();
        let firewall = Firewall::start();
        let (zookeeper, postgres) = (ZooKeeper::behind_firewall(), Postgres::start());
        progress("starting Kubernetes");
        node::start();
        let image = std::env::var_os("KMS_LAB_IMAGE").filter(|archive| !archive.is_empty());
        let image = image.map_or_else(|| images::RANGER.to_owned(), |archive| node::import(archive.as_ref()));
        let version = &kubectl::get(&["node", "lab"])["status"]["nodeInfo"]["kubeletVersion"];
        progress(&format!("installing the chart on Kubernetes {}", crate::json::text(version)));
        kubectl(&["create", "namespace", OPERATOR_NAMESPACE]).output_text();
        kubectl(&["label", "namespace", OPERATOR_NAMESPACE, "pod-security.kubernetes.io/enforce=restricted"])
            .output_text();
        operator::install(&[operator::NO_STANDBY]).expect("the chart installs");
        kubectl(&["apply", "-f", "examples/00-namespace.yaml"]).output_text();
        kubectl::secret("kms-master-key", &[("password", MASTER_PASSWORD)]);
        kubectl::secret("kms-db", &[("username", postgres::USER), ("password", postgres::PASSWORD)]);
        progress(&format!("the lab is up after {:.0?}", began.elapsed()));
        Self {
            firewall,
            postgres,
            zookeeper,
            tripwire: Tripwire::start(),
            image,
            prometheus: OnceLock::new(),
        }
    }

    /// Started on first use, with the chart's monitors and rules.
    pub fn prometheus(&self) -> &Prometheus {
        self.prometheus.get_or_init(Prometheus::start)
    }

    /// Leaves a pod's KMS hanging in a create, as behind a pooler that has stopped serving it. No reset
    /// cures that; `tripwire.disarm` does. The cluster must connect through the tripwire.
    pub fn wedge(&self, pod: &Pod) {
        self.tripwire.arm(&pod.ip, 0, tripwire::Fault::Hold);
        let kms = pod.kms.clone();
        std::thread::spawn(move || kms.create(&format!("wedge{}", fastrand::u32(..))));
        self.tripwire.wait_tripped();
    }

    /// Until `reset`, a container waits at most 2 s for its restart, so the operator replaces no pod.
    /// Only for a scenario in which no result depends on that. It restarts the kubelet, so call it first.
    pub fn shorten_back_off(&self) {
        kubelet::run_with(Timers::ShortBackOff);
    }

    /// Until `reset`, the kubelet also syncs pods as seldom as it does by default. Call it first.
    pub fn use_default_kubelet(&self) {
        kubelet::run_with(Timers::Default);
    }

    /// Undoes what a scenario did to the lab.
    pub fn reset(&self) {
        self.heal();
        kubelet::run_with(Timers::QuickSync);
    }

    /// Undoes every fault, so that one failed scenario does not fail the next.
    pub fn heal(&self) {
        self.firewall.heal();
        self.tripwire.disarm();
        self.zookeeper.thaw();
    }
}
