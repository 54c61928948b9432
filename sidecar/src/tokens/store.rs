//! Calls to ZooKeeper, each with a deadline, and the names of Hadoop's nodes.

use std::{fmt, sync::Arc, time::Duration};

use futures::TryFutureExt as _;
use parking_lot::Mutex;
use tokio::time::Instant;
use zookeeper_client as zk;

use super::{Error, Settings, Unavailable, metrics::Metrics};

/// The most nodes that one request reads.
pub const READ_BATCH: usize = 256;
/// The names of 500,000 tokens are one reply of 7 MB.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Token(i32),
    Key(i32),
    SequenceCounter,
    KeyIdCounter,
    Tokens,
    Keys,
    Root,
}

/// The path below the root.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token(sequence) => write!(f, "{}/DT_{sequence}", Self::Tokens),
            Self::Key(id) => write!(f, "{}/DK_{id}", Self::Keys),
            Self::SequenceCounter => f.write_str("/ZKDTSMSeqNumRoot"),
            Self::KeyIdCounter => f.write_str("/ZKDTSMKeyIdRoot"),
            Self::Tokens => f.write_str("/ZKDTSMTokensRoot"),
            Self::Keys => f.write_str("/ZKDTSMMasterKeyRoot"),
            Self::Root => Ok(()),
        }
    }
}

impl Node {
    /// Those that every store has, parents first.
    pub const FIXED: [Self; 5] =
        [Self::Root, Self::SequenceCounter, Self::KeyIdCounter, Self::Keys, Self::Tokens];

    /// The node at a path below the root.
    pub fn parse(path: &str) -> Option<Self> {
        let Some(number) = number_in(path) else {
            return Self::FIXED.into_iter().find(|node| node.to_string() == path);
        };
        [Self::Token(number), Self::Key(number)].into_iter().find(|node| node.to_string() == path)
    }
}

fn number_in(name: &str) -> Option<i32> {
    name.rsplit_once('_')?.1.parse().ok()
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the node does not exist")]
    Absent,
    #[error("the node exists already or has another version")]
    Conflict,
    #[error("the node is not in Hadoop's format")]
    Corrupt,
    /// Nothing was changed.
    #[error("ZooKeeper refused: {0}")]
    Refused(zk::Error),
    #[error(
        "ZooKeeper's ACL on {parent} does not let this KMS create {path}; upgrade the cluster that made it, \
         add world:anyone:cr to that ACL with setAcl, or choose another path"
    )]
    PrivateParent { parent: String, path: String },
    /// A write may have been applied, or may yet be.
    #[error("ZooKeeper did not answer: {0}")]
    Unanswered(zk::Error),
}

impl From<zk::Error> for Failure {
    fn from(error: zk::Error) -> Self {
        use zk::Error as E;
        match error {
            E::NoNode => Self::Absent,
            E::NodeExists | E::BadVersion => Self::Conflict,
            E::NoAuth
            | E::InvalidAcl
            | E::NotEmpty
            | E::QuotaExceeded
            | E::Throttled
            | E::NotReadOnly
            | E::Unimplemented
            | E::NoChildrenForEphemerals
            | E::BadArguments(_) => Self::Refused(error),
            _ => Self::Unanswered(error),
        }
    }
}

impl From<Failure> for Unavailable {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unanswered(zk::Error::Timeout) => Self::Timeout,
            Failure::Unanswered(_) => Self::Disconnected,
            Failure::Conflict => Self::Busy,
            Failure::Absent | Failure::Corrupt | Failure::Refused(_) | Failure::PrivateParent { .. } => {
                Self::Refused
            }
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::CannotTell(failure.into())
    }
}

/// A node's content at one moment.
#[derive(Clone)]
pub struct Stored<T> {
    pub value: T,
    pub version: i32,
    /// Orders moments even across a deletion, which restarts the version.
    pub zxid: i64,
}

impl<T> Stored<T> {
    pub fn new(value: T, stat: &zk::Stat) -> Self {
        Self { value, version: stat.version, zxid: stat.mzxid }
    }

    /// A node as we made it. Whatever has been read of it is at least as new.
    pub(super) fn as_created(value: T) -> Self {
        Self { value, version: 0, zxid: 0 }
    }
}

/// One unbroken stretch of connection. No watch event is lost within an epoch.
pub struct Store {
    pub epoch: u32,
    client: zk::Client,
    root: String,
    acl: [zk::Acl; 1],
    call_timeout: Duration,
    metrics: Metrics,
    pulse: Mutex<Pulse>,
}

#[derive(Default)]
struct Pulse {
    answered_at: Option<Instant>,
    /// When the first call after that answer was made.
    asked_at: Option<Instant>,
}

impl Store {
    pub fn new(client: zk::Client, epoch: u32, settings: &Settings, metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            epoch,
            client,
            root: settings.root.clone(),
            acl: [acl(settings.sasl.as_ref().map(|sasl| sasl.acl_id.as_str()))],
            call_timeout: settings.call_timeout,
            metrics: metrics.clone(),
            pulse: Mutex::default(),
        })
    }

    pub fn has_answered_within(&self, time: Duration) -> bool {
        self.pulse.lock().answered_at.is_some_and(|then| then.elapsed() < time)
    }

    pub fn unanswered_for(&self) -> Duration {
        self.pulse.lock().asked_at.map(|then| then.elapsed()).unwrap_or_default()
    }

    fn path(&self, node: Node) -> String {
        format!("{}{node}", self.root)
    }

    fn create_options(&self) -> zk::CreateOptions<'_> {
        zk::CreateMode::Persistent.with_acls(zk::Acls::new(&self.acl))
    }

    async fn call<T>(
        &self,
        operation: &'static str,
        call: impl Future<Output = Result<T, zk::Error>>,
    ) -> Result<T, Failure> {
        let time_limit = if operation == "list" { LIST_TIMEOUT } else { self.call_timeout };
        self.call_within(time_limit, operation, call).await
    }

    async fn call_within<T>(
        &self,
        time_limit: Duration,
        operation: &'static str,
        call: impl Future<Output = Result<T, zk::Error>>,
    ) -> Result<T, Failure> {
        let start = Instant::now();
        self.pulse.lock().asked_at.get_or_insert(start);
        let result = tokio::time::timeout(time_limit, call).await.unwrap_or(Err(zk::Error::Timeout));
        let result = result.map_err(Failure::from);
        if !matches!(result, Err(Failure::Unanswered(_))) {
            *self.pulse.lock() = Pulse { answered_at: Some(Instant::now()), asked_at: None };
        }
        self.metrics.call_seconds.with_label_values(&[operation]).observe(start.elapsed().as_secs_f64());
        result.inspect_err(|failure| {
            if matches!(failure, Failure::Refused(_) | Failure::Unanswered(_)) {
                self.metrics.call_failures.with_label_values(&[operation]).inc();
            }
        })
    }

    /// `None` if there is no such node.
    pub async fn stat(&self, node: Node) -> Result<Option<zk::Stat>, Failure> {
        self.call("read", self.client.check_stat(&self.path(node))).await
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    /// Of every node that we make at or below the working path.
    pub fn own_acl(&self) -> &[zk::Acl] {
        &self.acl
    }

    pub async fn create_directory(&self, path: &str, acl: &[zk::Acl]) -> Result<(), Failure> {
        let options = zk::CreateMode::Persistent.with_acls(zk::Acls::new(acl));
        self.call("create", self.client.create(path, &[], &options)).await.map(drop)
    }

    pub async fn read_acl(&self, path: &str) -> Result<(Vec<zk::Acl>, zk::Stat), Failure> {
        self.call("read", self.client.get_acl(path)).await
    }

    pub async fn update_acl(&self, path: &str, acl: &[zk::Acl], version: i32) -> Result<(), Failure> {
        self.call("update", self.client.set_acl(path, acl, Some(version))).await.map(drop)
    }

    /// Whatever its version.
    pub async fn overwrite(&self, node: Node, payload: &[u8]) -> Result<zk::Stat, Failure> {
        self.call("update", self.client.set_data(&self.path(node), payload, None)).await
    }

    pub async fn watch(&self) -> Result<zk::PersistentWatcher, Failure> {
        self.call("watch", self.client.watch(&self.root, zk::AddWatchMode::PersistentRecursive)).await
    }

    /// Brings our server up to date with the leader.
    pub async fn sync(&self) -> Result<(), Failure> {
        self.sync_within(self.call_timeout).await
    }

    pub async fn sync_within(&self, time_limit: Duration) -> Result<(), Failure> {
        self.call_within(time_limit, "sync", self.client.sync(&self.root)).await
    }

    pub async fn create(&self, node: Node, payload: &[u8]) -> Result<zk::Stat, Failure> {
        let (path, options) = (self.path(node), self.create_options());
        Ok(self.call("create", self.client.create(&path, payload, &options)).await?.0)
    }

    /// In one transaction, which makes all of them or none.
    pub(super) async fn create_all(&self, nodes: impl Iterator<Item = (Node, &[u8])>) -> Result<(), Failure> {
        let (mut writer, options) = (self.client.new_multi_writer(), self.create_options());
        for (node, payload) in nodes {
            writer.add_create(&self.path(node), payload, &options)?;
        }
        self.call("create", writer.commit().err_into()).await.map(drop)
    }

    pub async fn update(&self, node: Node, payload: &[u8], version: i32) -> Result<zk::Stat, Failure> {
        self.call("update", self.client.set_data(&self.path(node), payload, Some(version))).await
    }

    pub async fn delete(&self, node: Node, version: Option<i32>) -> Result<(), Failure> {
        self.call("delete", self.client.delete(&self.path(node), version)).await
    }

    /// The numbers in the names of a directory's children, in order.
    pub async fn list(&self, directory: Node) -> Result<Vec<i32>, Failure> {
        let names = self.call("list", self.client.list_children(&self.path(directory))).await?;
        let mut numbers: Vec<_> = names.iter().filter_map(|name| number_in(name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub async fn read<T>(&self, node: Node, decode: fn(&[u8]) -> Option<T>) -> Result<Stored<T>, Failure> {
        let (payload, stat) = self.call("read", self.client.get_data(&self.path(node))).await?;
        Ok(Stored::new(decode(&payload).ok_or(Failure::Corrupt)?, &stat))
    }

    /// Reads up to [`READ_BATCH`] nodes in one request, with a result for each.
    pub async fn read_many<T>(
        &self,
        numbers: &[i32],
        node: fn(i32) -> Node,
        decode: fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<Result<Stored<T>, Failure>>, Failure> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let mut reader = self.client.new_multi_reader();
        for &number in numbers {
            reader.add_get_data(&self.path(node(number)))?;
        }
        let results = self.call("read", reader.commit()).await?;
        let decoded = results.into_iter().map(|result| match result {
            zk::MultiReadResult::Data { data, stat } => {
                decode(&data).map(|value| Stored::new(value, &stat)).ok_or(Failure::Corrupt)
            }
            zk::MultiReadResult::Error { err } => Err(err.into()),
            _ => Err(Failure::Corrupt),
        });
        Ok(decoded.collect())
    }
}

fn acl(sasl_id: Option<&str>) -> zk::Acl {
    let id = sasl_id.map_or_else(|| zk::AuthId::new("world", "anyone"), |id| zk::AuthId::new("sasl", id));
    zk::Acl::new(zk::Permission::ALL, id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hadoops_own_spelling_names_a_node() {
        assert_eq!(Node::parse("/ZKDTSMTokensRoot/DT_-7"), Some(Node::Token(-7)));
        assert_eq!(Node::parse("/ZKDTSMMasterKeyRoot/DK_7"), Some(Node::Key(7)));
        assert_eq!(Node::FIXED.map(|node| Node::parse(&node.to_string())), Node::FIXED.map(Some));
        for name in ["DT_07", "DT_+7", "DK_7", "DT_7/DT_7", "DT_", "DT_2147483648"] {
            assert_eq!(Node::parse(&format!("/ZKDTSMTokensRoot/{name}")), None, "{name}");
        }
    }

    #[test]
    fn with_sasl_only_the_principal_is_admitted() {
        let acl = acl(Some("kms"));
        assert_eq!((acl.scheme(), acl.id(), acl.permission()), ("sasl", "kms", zk::Permission::ALL));
    }

    #[test]
    fn a_lost_session_leaves_a_write_in_doubt() {
        for error in [zk::Error::ConnectionLoss, zk::Error::SessionExpired, zk::Error::ClientClosed] {
            assert!(matches!(error.into(), Failure::Unanswered(_)));
        }
    }

    #[test]
    fn each_answer_of_zookeepers_has_its_meaning() {
        let meaning = |error| {
            let failure = Failure::from(error);
            (failure.clone(), Unavailable::from(failure))
        };
        assert_eq!(meaning(zk::Error::NoNode), (Failure::Absent, Unavailable::Refused));
        assert_eq!(meaning(zk::Error::BadVersion), (Failure::Conflict, Unavailable::Busy));
        assert_eq!(meaning(zk::Error::NoAuth), (Failure::Refused(zk::Error::NoAuth), Unavailable::Refused));
        assert_eq!(meaning(zk::Error::Timeout).1, Unavailable::Timeout);
        assert_eq!(meaning(zk::Error::ConnectionLoss).1, Unavailable::Disconnected);
    }
}
