//! A server that we relay to: dialling it, and checking the path to it.

use std::{io, net::SocketAddr, time::Duration};

use futures::{StreamExt as _, stream::FuturesUnordered};
use kms_common::{
    config::{Endpoint, Network},
    report::{self, Protocol, SocketSettings},
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpSocket, TcpStream, lookup_host},
    time::{Instant, sleep, timeout},
};

use super::socket;

const PATH_TRIES: u32 = 3;
const PATH_TRY_SPACING: Duration = Duration::from_millis(50);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_ADDRESSES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("name look-up failed: {0}")]
    Resolve(io::Error),
    #[error("socket options could not be set: {0}")]
    Options(io::Error),
    #[error("connecting to {0} failed: {1}")]
    Connect(SocketAddr, io::Error),
}

impl DialError {
    pub const PHASES: [&str; 3] = ["resolve", "options", "connect"];

    pub fn phase(&self) -> &'static str {
        match self {
            Self::Resolve(_) => "resolve",
            Self::Options(_) => "options",
            Self::Connect(..) => "connect",
        }
    }
}

pub struct Peer {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    unreachable: Mutex<Option<String>>,
    latest_check: tokio::sync::Mutex<Option<PathCheck>>,
}

struct PathCheck {
    address: SocketAddr,
    began: Instant,
    good: bool,
}

impl Peer {
    pub fn new(protocol: Protocol, endpoint: Endpoint) -> Self {
        Self {
            protocol,
            endpoint,
            unreachable: Mutex::default(),
            latest_check: tokio::sync::Mutex::default(),
        }
    }

    pub async fn dial(&self, network: &Network) -> Result<(TcpStream, SocketSettings), DialError> {
        let mut outcome = self.dial_once(network).await;
        for retry in 0..network.connect_retries {
            if outcome.is_ok() {
                break;
            }
            // Jitter keeps the pods of a cluster from coming back in step.
            sleep((FIRST_BACKOFF * 2_u32.pow(retry.min(4))).mul_f64(0.5 + fastrand::f64())).await;
            outcome = self.dial_once(network).await;
        }
        if let Err(error) = &outcome {
            self.note(Some(error.to_string()));
        }
        outcome
    }

    /// The name is resolved every time, so that a failover through DNS is followed.
    async fn dial_once(&self, network: &Network) -> Result<(TcpStream, SocketSettings), DialError> {
        let lookup =
            timeout(network.connect_timeout, lookup_host((self.endpoint.host.as_str(), self.endpoint.port)));
        let addresses =
            lookup.await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(DialError::Resolve)?;
        let mut failure = DialError::Resolve(io::Error::other("the name has no address"));
        for address in addresses.take(MAX_ADDRESSES) {
            match connect(address, network).await {
                Ok(connected) => return Ok(connected),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Whether a fresh connection begun no earlier than this call succeeds. Each costs PostgreSQL
    /// a fork, so sessions that ask together share one.
    pub async fn path_is_good(&self, address: SocketAddr, round_trip: Duration) -> bool {
        let asked = Instant::now();
        let mut latest = self.latest_check.lock().await;
        if let Some(check) = latest.as_ref().filter(|check| check.address == address && check.began >= asked)
        {
            return check.good;
        }
        let began = Instant::now();
        let patience = Duration::from_millis(100) + round_trip * 2;
        let tries: FuturesUnordered<_> = (0..PATH_TRIES)
            .map(|earlier| async move {
                sleep(PATH_TRY_SPACING * earlier).await;
                matches!(timeout(patience, TcpStream::connect(address)).await, Ok(Ok(_)))
            })
            .collect();
        let good = tries.any(std::future::ready).await;
        *latest = Some(PathCheck { address, began, good });
        if !good {
            self.note(Some(format!("fresh connections to {address} fail")));
        }
        good
    }

    /// A frozen server's kernel still accepts, and a ZooKeeper without quorum accepts and closes.
    pub fn stayed_silent(&self) {
        self.note(Some("it accepts connections but does not answer".to_owned()));
    }

    /// Only an answer on some flow shows that the peer is back.
    pub fn heard_from(&self) {
        self.note(None);
    }

    fn note(&self, problem: Option<String>) {
        let before = std::mem::replace(&mut *self.unreachable.lock(), problem.clone());
        match (before, problem) {
            (None, Some(problem)) => tracing::warn!(peer = %self.endpoint, "unreachable: {problem}"),
            (Some(_), None) => tracing::info!(peer = %self.endpoint, "reachable again"),
            _ => {}
        }
    }

    pub fn report(&self) -> report::Peer {
        let unreachable = self.unreachable.lock().clone();
        report::Peer { protocol: self.protocol, address: self.endpoint.to_string(), unreachable }
    }
}

async fn connect(address: SocketAddr, network: &Network) -> Result<(TcpStream, SocketSettings), DialError> {
    let failed = |error| DialError::Connect(address, error);
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.map_err(failed)?;
    let settings = socket::enforce(&socket, network).map_err(DialError::Options)?;
    let connecting = timeout(network.connect_timeout, socket.connect(address)).await;
    let stream = connecting.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(failed)?;
    Ok((stream, settings))
}
