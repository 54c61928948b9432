//! The paths and signatures of release 0.2.0, for programs that were written against them. Nothing in
//! this project uses them.
#![allow(clippy::wildcard_imports, reason = "each old module is the whole of a new one")]

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;
use kms_common::{hadoop_xml::Configuration, report};
use prometheus::Registry;

use crate::{
    front::{
        access::{Access, Authenticated, Finish},
        admission::{Admission, Limits},
        error::Error,
    },
    identity::Claims,
    keys::{
        InFlightGuard, KeySafety, Unavailable,
        request::{self, Write},
    },
    kms::{
        client::{Call, KmsClient},
        reply::Reply,
        route::KeyUse,
    },
    locks::{LockMetrics, Reservation},
};

pub(crate) mod root {
    pub use crate::relay::{readiness as start_up, thread_sampler as jvm};

    pub mod postgres {
        pub use crate::relay::postgres::{PostgresHandler as Conversation, *};
    }

    pub mod zookeeper {
        pub use crate::relay::zookeeper::{ZooKeeperHandler as Exchange, *};
    }
}

pub(crate) mod front {
    pub use crate::kms::{health, reply, route};

    pub mod cookie {
        pub use crate::kms::cookie::{CookieSigner as Signer, *};
    }

    pub mod jvm {
        pub use crate::kms::client::{KmsClient as Jvm, *};
    }
}

pub(crate) mod identity {
    pub use kms_common::{
        krb5_conf::default_realm,
        name_rules::{BadRule, Mechanism, NameRules, Unmapped},
    };
}

pub(crate) mod relay {
    pub use crate::relay::Server as Peer;

    pub mod dialect {
        pub use crate::relay::protocol::{ProtocolHandler as Dialect, *};
    }
}

pub(crate) mod key_request {
    use super::{KeyUse, request};

    pub fn versions_in_batch(key: &KeyUse, body: &[u8]) -> Result<Vec<KeyUse>, String> {
        request::parse_batch(key, body).map_err(|error| error.to_string())
    }
}

#[doc(hidden)]
impl Write {
    pub fn create(body: &mut Bytes) -> Result<Self, String> {
        Self::parse_create(body).map_err(|error| error.to_string())
    }

    pub fn roll(name: &str, body: &[u8]) -> Result<Self, String> {
        Self::parse_roll(name, body).map_err(|error| error.to_string())
    }

    pub fn delete(name: &str) -> Result<Self, String> {
        Self::parse_delete(name).map_err(|error| error.to_string())
    }
}

#[doc(hidden)]
impl KeySafety {
    pub async fn admit<'a>(self: &'a Arc<Self>, uses: &'a [KeyUse]) -> Result<InFlightGuard<'a>, String> {
        self.begin_use(uses.into()).await.map_err(|error| error.to_string())
    }

    pub async fn catch_up(&self) -> Result<(), String> {
        self.sync_now().await.map_err(|error| error.to_string())
    }

    pub async fn list(self: &Arc<Self>, call: Call) -> Reply {
        let keys = self.clone();
        let listing = tokio::spawn(async move { keys.list_keys(call).await }).await;
        let listing = listing.unwrap_or(Err(Unavailable::ListingInterrupted));
        listing.unwrap_or_else(|error| Error::from(error).into_reply())
    }

    pub async fn write(self: &Arc<Self>, write: &Write, call: Call, reservation: Reservation) -> Reply {
        self.write_key(write, call, reservation).await.unwrap_or_else(|error| Error::from(error).into_reply())
    }

    pub fn table_problem(&self) -> Option<String> {
        self.check_table().err().map(|error| error.to_string())
    }
}

#[doc(hidden)]
impl Access {
    pub fn start(
        site: &Configuration,
        kms: Arc<KmsClient>,
        locks: &LockMetrics,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        Self::new(site, Admission::new(kms, Limits::new(&[site], None), registry)?, locks, registry)
    }

    pub async fn operate(&self, call: &Call, claims: &Claims, client: IpAddr) -> Option<Reply> {
        let outcome = match self.token_operation(call, claims, client).await.transpose()? {
            Ok(operation) => self.carry_out(operation, client).await,
            Err(error) => Err(error),
        };
        Some(outcome.unwrap_or_else(Error::into_reply))
    }

    pub async fn admit(
        &self,
        call: Call,
        claims: &Claims,
        client: IpAddr,
    ) -> Result<(Call, Finish), Box<Reply>> {
        match self.authenticate(call, claims, client).await {
            Ok(Authenticated::Checked(call, finish)) => Ok((call, finish)),
            Ok(Authenticated::Unchecked(call)) => Ok((call, Finish::Nothing)),
            Err(error) => Err(error.into_reply().into()),
        }
    }
}

#[doc(hidden)]
impl LockMetrics {
    pub fn show(&self, locks: &[report::Lock]) {
        self.update_gauges(locks);
    }
}
