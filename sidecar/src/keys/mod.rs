//! Keys come before uptime.
//!
//! Ranger acknowledges keys that it did not store, and its replicas never hear of each other's
//! changes. So one write runs at a time across all pods (`turn`), with its key closed (`gate`),
//! and counts only once its rows are seen in the database (`write`). A JVM whose write cannot be
//! verified never writes again, and is restarted. Replicas poll for changes (`follow`).

mod answer;
mod database;
mod follow;
mod gate;
pub mod jdbc;
mod master_key;
pub mod prepare;
mod refresh;
mod replica;
pub mod request;
mod rows;
mod schema;
mod status;
mod turn;
mod view;
mod write;

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use kms_common::{config::DEFAULT_WRITE_TIMEOUT, hadoop_xml::Configuration, report::KEY_TABLE_LOCK};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use self::{
    database::{Database, DbError},
    follow::{Follower, LatestPass},
    replica::Replica,
    status::{Metrics, Status},
    view::View,
};
use crate::{
    control::{self, Command},
    front::{health::Health, jvm::Jvm},
    locks::{LockMetrics, TimedLock},
    process::environment,
};

const MAX_TABLE_WAITERS: usize = 256;

#[derive(clap::Args)]
#[command(next_help_heading = "Key safety")]
pub struct Options {
    /// The control socket of the kms-sidecar that relays the KMS's database connections.
    #[arg(long, value_name = "PATH")]
    pub control_socket: Option<PathBuf>,
    /// A directory with the files master-key-fingerprint, gone-replicas and slo.json.
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Names this KMS in the database, and must outlast a restart [default: host name and upstream]
    #[arg(long, value_name = "ID")]
    replica_id: Option<String>,
    /// Replicas of one cluster restart one at a time.
    #[arg(long, value_name = "ID", default_value = "standalone")]
    cluster_id: String,
    /// How long the KMS may take over a write before it loses its turn [default: 8s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    write_timeout: Option<Duration>,
}

pub struct KeySafety {
    jvm: Arc<Jvm>,
    health: watch::Receiver<Health>,
    relay: Option<control::Client>,
    /// The follower has a connection of its own, so that neither waits for the other.
    writer: Database,
    replica: Replica,
    state_dir: Option<PathBuf>,
    write_timeout: Duration,
    pub table_lock: Arc<TimedLock>,
    view: Mutex<View>,
    view_changed: Notify,
    wake_follower: Notify,
    latest_pass: watch::Receiver<LatestPass>,
    status: Mutex<Status>,
    metrics: Metrics,
}

impl KeySafety {
    pub fn start(
        dbks_site: &Configuration,
        options: Options,
        jvm: Arc<Jvm>,
        health: watch::Receiver<Health>,
        locks: &LockMetrics,
        registry: &prometheus::Registry,
    ) -> anyhow::Result<Arc<Self>> {
        let settings = jdbc::connection_settings(dbks_site, &environment)?;
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned();
        let id = options.replica_id.unwrap_or_else(|| format!("{host}/{}", jvm.authority));
        // The socket's directory lasts as long as the pod, so only a pod's first front can make this
        // file, and only that front knows that the JVM has served nobody yet.
        let marker = options.control_socket.as_ref().map(|socket| socket.with_extension("front"));
        let first_front = marker.is_some_and(|marker| fs::File::create_new(marker).is_ok());
        let (passes, latest_pass) = watch::channel(None);
        let keys = Arc::new(Self {
            jvm,
            health,
            relay: options.control_socket.map(|socket| control::Client { socket }),
            writer: Database::new(settings.clone()),
            replica: Replica { description: format!("{host} ({id})"), id, cluster: options.cluster_id },
            state_dir: options.state_dir,
            write_timeout: options.write_timeout.unwrap_or(DEFAULT_WRITE_TIMEOUT),
            table_lock: TimedLock::new(KEY_TABLE_LOCK, MAX_TABLE_WAITERS, locks),
            view: Mutex::new(View::new(!first_front)),
            view_changed: Notify::new(),
            wake_follower: Notify::new(),
            latest_pass,
            status: Mutex::new(Status::new()),
            metrics: Metrics::new(registry)?,
        });
        tokio::spawn(Follower::new(keys.clone(), Database::new(settings)).run(passes));
        Ok(keys)
    }

    /// Takes this replica off the register once it serves no more. A JVM that must restart stays
    /// on it, so that the next front learns of that.
    pub async fn leave(&self) {
        if self.view().jvm.restart_reason().is_some() || self.database_problem().is_some() {
            return;
        }
        self.status.lock().left = true;
        if let Err(error) = Replica::forget(&self.writer, &[&self.replica.id]).await {
            tracing::warn!(%error, "this replica stays registered in the database");
        }
    }

    /// The view of the JVM that is running now.
    fn view(&self) -> MutexGuard<'_, View> {
        let generation = self.health.borrow().generation;
        let mut view = self.view.lock();
        view.follow_generation(generation);
        view
    }

    /// `None` without a relay.
    async fn command(&self, command: Command) -> Result<Option<control::Status>, String> {
        let Some(relay) = &self.relay else { return Ok(None) };
        relay
            .send(command)
            .await
            .map(Some)
            .map_err(|error| format!("the sidecar did not answer {command:?}: {error}"))
    }
}

/// Most failures here end as the reason in a 503.
impl From<DbError> for String {
    fn from(error: DbError) -> Self {
        error.to_string()
    }
}
