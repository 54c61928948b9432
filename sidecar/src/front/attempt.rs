//! One try at serving a request on this replica, for its own client or for a peer's.

use std::{sync::Arc, time::Duration};

use hyper::StatusCode;
use tokio::time::sleep;

use super::{
    Front, Terms,
    client_request::{ClientRequest, Login},
    error::{Error, NotStarted, Undone},
    peers::{
        Attempt, Peers, Replica,
        state::{Fitness, Jvm, Room, State, Store, Work},
        wire::{self, Floors, Gone, HandOff, Verdict},
    },
};
use crate::{
    control::monotonic_now,
    keys,
    kms::{reply::Reply, route::Route},
    tokens,
};

/// How often those that wait are told of this replica's state.
const STATE_INTERVAL: Duration = Duration::from_millis(50);
/// For ZooKeeper to answer before a token is written, while another replica could take the write.
const QUICK_PROOF: Duration = Duration::from_millis(250);
const SLOW_PROOF: Duration = Duration::from_secs(3);
/// Keeps a reply's head small. A sender that is not told of one still knows what it saw itself.
const MAX_GONE_KEYS: usize = 64;

pub(super) enum Outcome {
    Final(Reply),
    /// Nothing was done, since the replica is only this fit by now.
    Declined(Fitness),
    NotStarted {
        /// `None` if the replica could not be reached.
        reply: Option<Reply>,
        jvm_may_have_seen: bool,
    },
    /// A peer had the write, and gave no answer.
    Lost,
}

impl Front {
    pub(super) async fn keep_state_fresh(self: Arc<Self>, peers: Arc<Peers>) {
        loop {
            peers.set_own_state(self.state(&peers));
            self.keys.as_ref().inspect(|keys| keys.set_cover(peers.cover()));
            sleep(STATE_INTERVAL).await;
        }
    }

    pub(super) fn state(&self, peers: &Peers) -> State {
        let turns = peers.turns();
        let is_reloading = turns.occupies_jvm(self.kms.activity.has_table_work(), monotonic_now());
        let keys = self.keys.as_ref().map_or(keys::Standing::SOUND, |keys| keys.standing());
        let store = |is_connected, is_current| match (is_connected, is_current) {
            (true, true) => Store::InStep,
            (true, false) => Store::Late,
            (false, _) => Store::CutOff,
        };
        let tokens = self.access.tokens.as_ref();
        let is_full = self.draining.is_cancelled() || !self.admission.has_room();
        State {
            jvm: match keys.jvm {
                _ if self.kms_problem().is_some() => Jvm::Unable,
                keys::JvmStanding::Unchecked => Jvm::Unable,
                keys::JvmStanding::InDoubt => Jvm::InDoubt,
                keys::JvmStanding::Trusted if is_reloading && !keys.awaits_lease => Jvm::Reloading,
                keys::JvmStanding::Trusted if self.kms.activity.is_quiet() => Jvm::Quiet,
                keys::JvmStanding::Trusted => Jvm::Serving,
            },
            keys: store(keys.is_connected, keys.is_current),
            tokens: tokens.map_or(Store::InStep, |tokens| store(tokens.is_connected(), tokens.is_current())),
            room: if is_full { Room::Full } else { Room::Free },
            claims_turn: turns.is_claimed(),
        }
    }

    pub(super) fn work_of(&self, ClientRequest { route, claims, .. }: &ClientRequest) -> Work {
        let uses_token = claims.delegation.is_some();
        if claims.operation.is_some() {
            Work::TokenOperation { needs_jvm: self.access.operation_needs_jvm(claims) }
        } else if route.is_write() {
            Work::KeyWrite { uses_token }
        } else {
            Work::Read { uses_keys: *route != Route::Keyless, uses_token }
        }
    }

    /// For a peer's client. The request goes no further, so there is one hop at most.
    pub(super) async fn serve_for_peer(
        self: &Arc<Self>,
        peers: &Peers,
        request: ClientRequest,
        HandOff { expected, has_alternative, floors, .. }: HandOff,
    ) -> Reply {
        let floors = floors.mirrored(monotonic_now()).and(super::hand_off::heard_floors(peers, &request));
        let attempt = Attempt { replica: Replica::Here, expected, is_duplicate: false, has_alternative };
        let fitness = self.state(peers).fitness_as_peer(self.work_of(&request));
        let outcome = if fitness > expected {
            Outcome::Declined(fitness)
        } else {
            self.attempt_here(peers, attempt, request.clone(), floors, &Login::default()).await
        };
        let (mut reply, verdict) = match outcome {
            Outcome::Final(reply) => {
                let gone = self.gone(&request, reply.status());
                (reply, Verdict::Served(gone))
            }
            Outcome::Declined(fitness) => (Reply::default(), Verdict::Declined(fitness)),
            Outcome::NotStarted { reply, jvm_may_have_seen } => {
                (reply.unwrap_or_default(), Verdict::NotStarted { jvm_may_have_seen })
            }
            Outcome::Lost => (Reply::default(), Verdict::NotStarted { jvm_may_have_seen: true }),
        };
        wire::attach(reply.headers_mut(), &verdict);
        reply
    }

    fn gone(&self, request: &ClientRequest, status: StatusCode) -> Gone {
        let is_refused = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let token = self.access.tokens.as_ref().zip(is_refused.then(|| request.token()).flatten());
        let lacks = |key| !is_refused && self.keys.as_ref().is_some_and(|keys| !keys.has(key));
        let absent = request.route.keys().enumerate().filter(|&(_, key)| lacks(key));
        Gone {
            token: token.is_some_and(|(tokens, token)| tokens.is_gone(&token)),
            keys: absent.map(|(place, _)| place).take(MAX_GONE_KEYS).collect(),
        }
    }

    pub(super) async fn attempt_here(
        self: &Arc<Self>,
        peers: &Peers,
        Attempt { expected, has_alternative, .. }: Attempt,
        request: ClientRequest,
        floors: Floors,
        login: &Login,
    ) -> Outcome {
        let work = self.work_of(&request);
        let fitness = self.state(peers).fitness(work);
        if fitness > expected {
            return Outcome::Declined(fitness);
        }
        let wants_proof = has_alternative && expected < Fitness::Busy;
        let terms = Terms { keys_floor: floors.keys, wants_proof, may_go_elsewhere: true };
        let mut reply = match self.check_tokens(&request, work, floors, wants_proof).await {
            Ok(()) => {
                Box::pin(self.serve_here(request, terms, login)).await.unwrap_or_else(Error::into_reply)
            }
            Err(cause) => Error::from(cause).into_reply(),
        };
        match reply.extensions_mut().remove() {
            None => Outcome::Final(reply),
            Some(Undone::Unproven) => {
                login.note(reply.headers());
                Outcome::Declined(Fitness::Busy)
            }
            Some(undone) => {
                let jvm_may_have_seen = undone == Undone::MayHaveReachedJvm && fitness < Fitness::Unable;
                Outcome::NotStarted { reply: Some(reply), jvm_may_have_seen }
            }
        }
    }

    /// A token write that ZooKeeper leaves unanswered cannot go elsewhere, so the flow is tried first.
    async fn check_tokens(
        &self,
        request: &ClientRequest,
        work: Work,
        floors: Floors,
        wants_proof: bool,
    ) -> Result<(), NotStarted> {
        let Some(tokens) = &self.access.tokens else { return Ok(()) };
        if matches!(work, Work::TokenOperation { .. }) {
            return match tokens.prove_alive(if wants_proof { QUICK_PROOF } else { SLOW_PROOF }).await {
                Err(tokens::Unavailable::Timeout) if wants_proof => Err(NotStarted::Unproven),
                outcome => outcome.map_err(NotStarted::Tokens),
            };
        }
        if let Some(floor) = floors.token
            && !self.access.has_login(&request.claims)
            && let Some(token) = request.token()
        {
            tokens.catch_up_on(&token, floor).await.map_err(NotStarted::Tokens)?;
        }
        Ok(())
    }
}
