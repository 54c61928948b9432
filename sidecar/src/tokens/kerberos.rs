//! Opens a ZooKeeper session that authenticates with Kerberos.

use std::{io, sync::LazyLock};

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client as zk;

use super::Sasl;

/// The Kerberos library blocks while it asks the KDC, on every reconnection. A session lives on the
/// runtime that opened it, so this one keeps a slow KDC away from the threads that serve requests.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("zookeeper-sasl").build());

pub async fn connect(
    connector: zk::Connector,
    sasl: &Sasl,
    servers: String,
) -> Result<zk::Client, zk::Error> {
    let mut options = zk::SaslOptions::gssapi().with_username(sasl.server_service.clone());
    if let Some(host) = &sasl.server_host {
        options = options.with_hostname(host.clone());
    }
    let runtime = RUNTIME.as_ref().map_err(|error| zk::Error::UnexpectedError(error.to_string()))?;
    let connecting = runtime.spawn(async move { connector.with_sasl(options).connect(&servers).await });
    AbortOnDropHandle::new(connecting).await.map_err(|error| zk::Error::UnexpectedError(error.to_string()))?
}
