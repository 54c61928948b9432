//! Keeps one replica free to serve while the others write or reload a large table.
//!
//! A replica claims a turn before it asks the others, so of two that ask at once, at least one sees the
//! other's claim. This is only about speed: key safety holds whoever goes first.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{BoxFuture, join_all};
use tokio::time::{sleep, timeout};

use super::{
    Peers, Replica,
    state::{Jvm, State},
    wire::Status,
};
use crate::{control::monotonic_now, keys::TableTurns};

const ANSWER_DEADLINE: Duration = Duration::from_millis(200);
/// Sound work reaches the JVM within this. Work that takes longer is waiting for the database.
const TIME_TO_BEGIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub(in crate::front) struct Turns {
    claims: usize,
    /// A write and the reload that it waits for share one turn.
    holders: usize,
    granted_at: Duration,
}

impl Turns {
    pub fn is_claimed(self) -> bool {
        self.claims > 0
    }

    /// Whether the JVM is inside a turn's work, or about to be.
    pub fn occupies_jvm(self, has_table_work: bool, now: Duration) -> bool {
        self.holders > 0 && (has_table_work || now < self.granted_at + TIME_TO_BEGIN)
    }
}

/// Counts as a claim, and once it is granted as a holder too.
struct Turn {
    peers: Arc<Peers>,
    is_held: bool,
}

impl TableTurns for Peers {
    fn take(self: Arc<Self>, longest_wait: Duration) -> BoxFuture<'static, Box<dyn Send + Sync>> {
        Box::pin(async move {
            let began = Instant::now();
            loop {
                let claim = Turn::claim(&self);
                let is_shared = self.turns.lock().holders > 0;
                if is_shared || began.elapsed() > longest_wait || may_go(&self.ask_all().await) {
                    return Box::new(claim.hold()) as _;
                }
                drop(claim);
                sleep(Duration::from_millis(fastrand::u64(20..80))).await;
            }
        })
    }
}

impl Peers {
    /// Notes the answers too, or until the next poll our reads would shun a peer whose turn has just ended.
    async fn ask_all(&self) -> Vec<State> {
        let peers: Vec<_> = self.members.borrow().peers.values().cloned().collect();
        let answers = join_all(peers.iter().map(|peer| timeout(ANSWER_DEADLINE, peer.status()))).await;
        let mut states = Vec::new();
        for Status { id, state } in answers.into_iter().flatten().flatten() {
            self.update_state(Replica::Peer(id), |known| *known = state);
            states.push(state);
        }
        states
    }
}

/// Waiting helps only if some peer could serve meanwhile, and all of those have claimed a turn.
fn may_go(peers: &[State]) -> bool {
    let able: Vec<_> =
        peers.iter().filter(|peer| matches!(peer.jvm, Jvm::Serving | Jvm::Reloading)).collect();
    able.is_empty() || able.iter().any(|peer| !peer.claims_turn)
}

impl Turn {
    fn claim(peers: &Arc<Peers>) -> Self {
        peers.turns.lock().claims += 1;
        Self { peers: peers.clone(), is_held: false }
    }

    fn hold(mut self) -> Self {
        {
            let mut turns = self.peers.turns.lock();
            turns.holders += 1;
            turns.granted_at = monotonic_now();
        }
        self.is_held = true;
        self.peers.update_state(Replica::Here, |state| {
            if state.jvm == Jvm::Serving {
                state.jvm = Jvm::Reloading;
            }
        });
        self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = self.peers.turns.lock();
        turns.claims -= 1;
        turns.holders -= usize::from(self.is_held);
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, net::SocketAddr};

    use http_body_util::Empty;
    use hyper::{Response, server::conn::http1, service::service_fn};
    use hyper_util::rt::TokioIo;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::{
        super::{
            Metrics, Peer, Search,
            state::tests::{DECRYPT, WELL},
            tls,
            wire::{self, Introduction},
        },
        *,
    };

    async fn peer_that_says(id: u64, state: State, acceptor: TlsAcceptor) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let answer = move |_| async move {
            let mut reply = Response::new(Empty::<bytes::Bytes>::new());
            wire::attach(reply.headers_mut(), &Status { id, state });
            Ok::<_, Infallible>(reply)
        };
        tokio::spawn(async move {
            let stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await
        });
        address
    }

    #[tokio::test]
    async fn during_a_turn_reads_go_to_the_peer_whose_turn_has_just_ended() {
        let metrics = Metrics::new(&prometheus::Registry::new()).unwrap();
        let us = Introduction { id: 1, listens: ([127, 0, 0, 1], 0).into() };
        let peers = Peers::new(us, tls::tests::front("secret", &[], "prod"), metrics);
        let address = peer_that_says(2, WELL, peers.acceptor.clone()).await;
        let writer = Arc::new(Peer::new(address, peers.connector.clone(), &peers.introduction));
        // Connects now, so that no handshake counts against the turn's deadline.
        writer.status().await.unwrap();
        peers.set_own_state(WELL);
        peers.set_member(2, State { jvm: Jvm::Reloading, claims_turn: true, ..WELL }, &writer);

        let _turn = peers.clone().take(Duration::from_secs(60)).await;
        let attempt = Search::new(DECRYPT, 0).next(&peers.members.borrow().states, Duration::ZERO);
        assert_eq!(attempt.unwrap().replica, Replica::Peer(2));
    }

    #[test]
    fn a_turn_whose_work_is_late_leaves_the_jvm_free_until_it_begins() {
        let turns = Turns { claims: 1, holders: 1, granted_at: Duration::from_secs(7) };
        let late = turns.granted_at + TIME_TO_BEGIN;
        assert!(turns.occupies_jvm(false, turns.granted_at));
        assert!(!turns.occupies_jvm(false, late));
        assert!(turns.occupies_jvm(true, late));
        assert!(!Turns { holders: 0, ..turns }.occupies_jvm(true, turns.granted_at));
    }

    #[test]
    fn a_replica_waits_only_while_it_is_the_last_that_is_free() {
        let (claiming, down) = (State { claims_turn: true, ..WELL }, State { jvm: Jvm::Unable, ..WELL });
        assert!(may_go(&[]) && may_go(&[down]) && may_go(&[claiming, WELL]));
        assert!(!may_go(&[claiming]) && !may_go(&[claiming, down]));
    }
}
