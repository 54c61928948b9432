//! The other replicas' fronts, to which this one hands what it cannot serve well itself.
//!
//! `state` and `search` decide who is asked, and `front::hand_off` asks them. `docs/peers.md` has the rules.

mod budget;
mod directory;
mod metrics;
mod outage;
mod peer;
mod search;
pub(super) mod state;
mod tls;
mod turns;
pub(super) mod wire;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use kms_common::{config::Endpoint, removals::Removals};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::{
    budget::Budget,
    directory::Addresses,
    metrics::Tally,
    outage::Outages,
    state::{State, Work},
    turns::Turns,
    wire::{Introduction, Status},
};
pub(super) use self::{
    metrics::{Ending, Metrics},
    peer::Peer,
    search::{Attempt, Replica, Search},
};
use super::access::Access;
use crate::{control::monotonic_now, keys::Cover, metrics::set_count};

/// Each is tried again five times a second.
const MAX_HELD: usize = 2048;

#[derive(clap::Args)]
#[command(next_help_heading = "Peers")]
#[group(id = "peer_options")]
pub struct Options {
    /// Where other replicas' fronts connect. They must have the same cookie secret and --cluster-id.
    #[arg(long, value_name = "ADDR", env = "KMS_PEER_LISTEN", requires = "peers")]
    pub peer_listen: Option<SocketAddr>,
    /// Another replica's --peer-listen. Repeat it, or give a name with many addresses; our own is skipped.
    #[arg(
        long = "peer",
        value_name = "HOST:PORT",
        env = "KMS_PEER",
        value_delimiter = ',',
        requires = "peer_listen",
        conflicts_with = "keystore_dir"
    )]
    pub peers: Vec<Endpoint>,
}

pub(crate) struct Peers {
    introduction: Introduction,
    pub(super) acceptor: TlsAcceptor,
    connector: TlsConnector,
    addresses: Mutex<Addresses>,
    /// Tells those that wait of every change.
    pub(super) members: watch::Sender<Members>,
    outages: Mutex<Outages>,
    duplicates: Mutex<Budget>,
    warnings: Mutex<Budget>,
    held: Semaphore,
    turns: Mutex<Turns>,
    /// What peers have refused or removed on our behalf, which our own caches may still have.
    pub(super) heard: Mutex<Heard>,
    metrics: Metrics,
}

/// This replica, and the peers that answer.
pub(super) struct Members {
    pub states: Vec<(Replica, State)>,
    pub peers: BTreeMap<u64, Arc<Peer>>,
}

#[derive(Default)]
pub(super) struct Heard {
    pub keys: Removals<String>,
    /// By sequence number.
    pub tokens: Removals<i32>,
}

impl Peers {
    pub(super) fn start(
        listens: SocketAddr,
        names: Vec<Endpoint>,
        cluster: &str,
        access: &Access,
        metrics: Metrics,
    ) -> anyhow::Result<Arc<Self>> {
        let secret = access.admission.kms.signer().context(
            "--peer needs a cookie secret that all replicas share; set \
             hadoop.kms.authentication.signer.secret.provider to file, and name the file",
        )?;
        let endpoints = tls::endpoints(secret, access.ring.clone(), cluster)?;
        metrics.enabled.set(1.0);
        let peers = Self::new(Introduction { id: getrandom::u64()?, listens }, endpoints, metrics);
        for name in names {
            tokio::spawn(peers.clone().keep_resolving(name));
        }
        Ok(peers)
    }

    fn new(
        introduction: Introduction,
        (acceptor, connector): (TlsAcceptor, TlsConnector),
        metrics: Metrics,
    ) -> Arc<Self> {
        let members = Members { states: vec![(Replica::Here, State::default())], peers: BTreeMap::new() };
        Arc::new(Self {
            introduction,
            acceptor,
            connector,
            addresses: Mutex::default(),
            members: watch::Sender::new(members),
            outages: Mutex::default(),
            duplicates: Mutex::new(Budget::DUPLICATES),
            warnings: Mutex::new(Budget::WARNINGS),
            held: Semaphore::new(MAX_HELD),
            turns: Mutex::default(),
            heard: Mutex::default(),
            metrics,
        })
    }

    pub(super) fn status(&self, state: State) -> Status {
        Status { id: self.introduction.id, state }
    }

    pub(super) fn turns(&self) -> Turns {
        *self.turns.lock()
    }

    pub(super) fn set_own_state(&self, own: State) {
        self.update_state(Replica::Here, |state| *state = own);
        let states: Vec<_> = self.members.borrow().states.iter().map(|&(_, state)| state).collect();
        self.outages.lock().observe(&states, monotonic_now());
    }

    fn update_state(&self, replica: Replica, change: impl FnOnce(&mut State)) {
        self.members.send_if_modified(|members| {
            let Some((_, state)) = members.states.iter_mut().find(|(one, _)| *one == replica) else {
                return false;
            };
            let before = *state;
            change(state);
            // A claim comes and goes while a replica waits for its turn, and no request depends on it.
            State { claims_turn: before.claims_turn, ..*state } != before
        });
    }

    /// A front with two addresses is known by the one that answered first.
    fn set_member(&self, id: u64, new: State, peer: &Arc<Peer>) {
        self.members.send_if_modified(|members| {
            let is_new = !members.peers.contains_key(&id);
            if is_new {
                members.peers.insert(id, peer.clone());
                members.states.push((Replica::Peer(id), new));
            }
            is_new
        });
        self.update_state(Replica::Peer(id), |state| *state = new);
    }

    fn remove_member(&self, id: u64, peer: &Arc<Peer>) {
        self.members.send_if_modified(|members| {
            let is_known_there = members.peers.get(&id).is_some_and(|known| Arc::ptr_eq(known, peer));
            if is_known_there {
                members.peers.remove(&id);
                members.states.retain(|(replica, _)| *replica != Replica::Peer(id));
            }
            is_known_there
        });
    }

    pub(super) fn cover(&self) -> Cover {
        let is_one_silent = self.addresses.lock().values().any(directory::Address::may_answer_soon);
        let members = self.members.borrow();
        let peers = members.states.iter().filter(|(replica, _)| *replica != Replica::Here);
        state::cover(peers.map(|&(_, state)| state), is_one_silent)
    }

    pub(super) fn may_duplicate(&self, now: Duration) -> bool {
        self.duplicates.lock().spend(now)
    }

    pub(super) fn may_warn(&self, now: Duration) -> bool {
        self.warnings.lock().spend(now)
    }

    pub(super) fn name_of(&self, replica: Replica) -> String {
        let Replica::Peer(id) = replica else { return "this replica".to_owned() };
        let address = self.members.borrow().peers.get(&id).map(|peer| peer.address.to_string());
        address.unwrap_or_else(|| "a peer that is gone".to_owned())
    }

    /// `None` if the request has been held for long enough, or too many are.
    pub(super) fn hold(&self, work: Work, arrived: Duration) -> Option<SemaphorePermit<'_>> {
        let is_worth_it = monotonic_now() < self.outages.lock().hold_until(work, arrived);
        self.held.try_acquire().ok().filter(|_| is_worth_it)
    }

    pub(super) fn tally(&self, work: Work) -> Tally<'_> {
        let members = self.members.borrow();
        let own = members.states.iter().find(|(replica, _)| *replica == Replica::Here);
        self.metrics.tally(own.map(|&(_, state)| state).unwrap_or_default().reason(work))
    }

    pub(super) fn update_gauges(&self) {
        set_count(&self.metrics.held, MAX_HELD - self.held.available_permits());
        set_count(&self.metrics.peers, self.members.borrow().peers.len());
    }
}
