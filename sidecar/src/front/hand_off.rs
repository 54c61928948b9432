//! Finds a client's request a replica that serves it: this one if it is fit, and otherwise a peer.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt as _, stream::FuturesUnordered};
use hyper::StatusCode;
use tokio::time::sleep;

use super::{
    Front,
    attempt::Outcome,
    client_request::{ClientRequest, Login},
    error::{Error, OutcomeUnknown},
    peers::{
        Attempt, Ending, Peer, Peers, Replica, Search,
        state::Work,
        wire::{self, Floors, Gone, HandOff, Verdict},
    },
    refusals::Refusals,
};
use crate::{
    control::monotonic_now,
    identity::Operation,
    kms::{
        client::CallError,
        connection::{Exchange, outgoing},
        reply::{self, Reply},
    },
    tokens::Token,
};

/// Before a replica that failed a request is asked again, and between looks at an empty budget for duplicates.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A shorter wait is not worth a line in the log.
const NOTICED_AFTER: Duration = Duration::from_secs(1);
/// A peer that is stopping finishes its writes, though it no longer gives its state.
const WRITE_GRACE: Duration = Duration::from_secs(15);
/// For a peer to show that a connection is alive, while another replica could take the write.
const QUICK_PROOF: Duration = Duration::from_millis(250);
const SLOW_PROOF: Duration = Duration::from_millis(1500);

impl Front {
    pub(super) async fn serve_anywhere(self: &Arc<Self>, peers: &Peers, request: ClientRequest) -> Reply {
        let (work, arrived, login) = (self.work_of(&request), monotonic_now(), Login::default());
        let mut search = Search::new(work, fastrand::u64(..));
        let mut refusals = Refusals::default();
        let reply = loop {
            if let Some(reply) = self.search(peers, &mut search, &request, &login, &mut refusals).await {
                break reply;
            }
            let may_wait = !matches!(work, Work::KeyWrite { .. }) && !self.has_bad_token(peers, &request);
            let Some(_held) = peers.hold(work, arrived).filter(|_| may_wait) else {
                break reply::closing(refusals.take_reply());
            };
            sleep(RETRY_PAUSE).await;
            search.start_over(login.has_unspent_ticket(&request));
        };
        if !refusals.is_empty() {
            let waited = monotonic_now().saturating_sub(arrived);
            if waited > NOTICED_AFTER && peers.may_warn(arrived + waited) {
                tracing::warn!(
                    milliseconds = waited.as_millis(),
                    status = reply.status().as_u16(),
                    key = request.route.keys().next(),
                    "a request waited for a replica that could serve it; {refusals}"
                );
            }
        }
        login.complete(reply)
    }

    /// `None` once every replica that could be asked has left the request undone.
    async fn search(
        self: &Arc<Self>,
        peers: &Peers,
        search: &mut Search,
        request: &ClientRequest,
        login: &Login,
        refusals: &mut Refusals,
    ) -> Option<Reply> {
        let (mut members, mut running) = (peers.members.subscribe(), FuturesUnordered::new());
        let mut forgive_at = None;
        loop {
            let now = monotonic_now();
            if forgive_at.take_if(|then| now >= *then).is_some() {
                search.forgive(login.has_unspent_ticket(request));
            }
            let mut look_again = None;
            let next = search.next(&members.borrow_and_update().states, now);
            match next {
                Some(attempt) if attempt.is_duplicate && !peers.may_duplicate(now) => {
                    look_again = Some(now + RETRY_PAUSE);
                }
                Some(attempt) => {
                    search.began(attempt.replica, now);
                    running
                        .push(async move { (attempt, self.attempt(peers, attempt, request, login).await) });
                }
                None if running.is_empty() => return None,
                None => {}
            }
            let worth_a_look = async {
                match look_again.or(search.slow_at(now)).or(forgive_at) {
                    Some(then) => sleep(then.saturating_sub(now)).await,
                    None => drop(members.changed().await),
                }
            };
            let (attempt, outcome) = tokio::select! {
                biased;
                Some(ended) = running.next() => ended,
                () = worth_a_look => continue,
            };
            match outcome {
                Outcome::Final(reply) => return Some(reply),
                Outcome::Lost => {
                    let is_key_write = request.claims.operation.is_none();
                    return Some(Error::from(OutcomeUnknown::LostOnPeer { is_key_write }).into_reply());
                }
                Outcome::Declined(fitness) => {
                    search.declined(attempt, fitness);
                    refusals.note_declined(peers.name_of(attempt.replica));
                }
                Outcome::NotStarted { reply, jvm_may_have_seen } => {
                    search.failed(attempt.replica, jvm_may_have_seen);
                    reply.as_ref().inspect(|reply| login.note(reply.headers()));
                    // A peer's cause says more than that our own JVM is down, and ours more than a peer's.
                    let is_telling = attempt.replica == Replica::Here && self.kms_problem().is_none();
                    refusals.note(peers.name_of(attempt.replica), reply, is_telling);
                }
            }
            forgive_at = Some(monotonic_now() + RETRY_PAUSE);
        }
    }

    async fn attempt(
        self: &Arc<Self>,
        peers: &Peers,
        attempt: Attempt,
        request: &ClientRequest,
        login: &Login,
    ) -> Outcome {
        let heard = heard_floors(peers, request);
        let Replica::Peer(id) = attempt.replica else {
            return self.attempt_here(peers, attempt, login.applied_to(request), heard, login).await;
        };
        let peer = peers.members.borrow().peers.get(&id).cloned();
        let Some(peer) = peer else { return Outcome::NotStarted { reply: None, jvm_may_have_seen: false } };
        let mut tally = peers.tally(self.work_of(request));
        // Boxed, so that a request that stays here does not pay for its size.
        let handing = self.hand_off(peers, (id, &peer), attempt, login.applied_to(request), heard);
        let outcome = Box::pin(handing).await;
        tally.ending = match &outcome {
            Outcome::Final(_) => Ending::Served,
            Outcome::Declined(_) => Ending::Declined,
            Outcome::NotStarted { .. } | Outcome::Lost => Ending::Failed,
        };
        outcome
    }

    async fn hand_off(
        &self,
        peers: &Peers,
        (id, peer): (u64, &Peer),
        Attempt { expected, has_alternative, .. }: Attempt,
        request: ClientRequest,
        heard: Floors,
    ) -> Outcome {
        let unseen = Outcome::NotStarted { reply: None, jvm_may_have_seen: false };
        let Ok(pass) = self.admission.admit_to_peer(request.client, &request.call).await else {
            return unseen;
        };
        let (work, mut call) = (self.work_of(&request), request.call.clone());
        let floors = self.own_floors(&request).and(heard).mirrored(monotonic_now());
        wire::attach(
            &mut call.headers,
            &HandOff { client: request.client, expected, has_alternative, floors },
        );
        let Ok(outgoing) = outgoing(call) else { return unseen };
        let sending = async {
            if work.is_read() {
                return peer.send(outgoing).await;
            }
            peer.send_write(outgoing, if has_alternative { QUICK_PROOF } else { SLOW_PROOF }).await
        };
        let peer_is_gone = async {
            let _ = peers.members.subscribe().wait_for(|members| !members.peers.contains_key(&id)).await;
            sleep(if work.is_read() { Duration::ZERO } else { WRITE_GRACE }).await;
        };
        let exchange = tokio::select! {
            biased;
            exchange = sending => exchange,
            () = peer_is_gone => Exchange::Sent(Err(CallError::TimedOut)),
        };
        let Exchange::Sent(outcome) = exchange else { return unseen };
        let Ok(mut reply) = outcome.map(|reply| self.admission.counted(reply, &pass)) else {
            if work.is_read() {
                return Outcome::NotStarted { reply: None, jvm_may_have_seen: true };
            }
            self.remember(peers, &request, &Gone::default(), true);
            return Outcome::Lost;
        };
        match wire::detach(reply.headers_mut()) {
            Some(Verdict::Declined(fitness)) => Outcome::Declined(fitness),
            Some(Verdict::NotStarted { jvm_may_have_seen }) => {
                Outcome::NotStarted { reply: Some(reply), jvm_may_have_seen }
            }
            Some(Verdict::Served(gone)) => {
                let may_have_removed = !reply.status().is_client_error();
                self.remember(peers, &request, &gone, may_have_removed);
                Outcome::Final(reply)
            }
            // Its server refused the request before its front saw it, as with too many headers.
            None if reply.status() != StatusCode::SERVICE_UNAVAILABLE => Outcome::Final(reply),
            None => unseen,
        }
    }

    /// What this replica has itself seen removed.
    fn own_floors(&self, request: &ClientRequest) -> Floors {
        let token = self.access.tokens.as_ref().zip(request.token());
        Floors {
            keys: self.keys.as_ref().and_then(|keys| keys.removal_floor(request.route.keys())),
            token: token.and_then(|(tokens, token)| tokens.removal_floor(&token)),
        }
    }

    /// From now on only a replica that knows as much may serve those keys and tokens, this one included.
    fn remember(&self, peers: &Peers, request: &ClientRequest, gone: &Gone, may_have_removed: bool) {
        let (mut heard, now) = (peers.heard.lock(), monotonic_now());
        let absent = request.route.keys().enumerate().filter(|(place, _)| gone.keys.contains(place));
        let deleted = request.deleted_key().filter(|_| may_have_removed);
        for key in absent.map(|(_, key)| key.to_owned()).chain(deleted) {
            heard.keys.note(key, now);
        }
        let cancelled = match &request.claims.operation {
            Some(Operation::Cancel { token }) if may_have_removed => {
                Token::from_url_string(token.expose()).ok()
            }
            _ => None,
        };
        let Some(tokens) = &self.access.tokens else { return };
        for token in request.token().filter(|_| gone.token).into_iter().chain(cancelled) {
            // Or a forged token could take the place of the real one with its number.
            if !tokens.is_forged(&token) {
                heard.tokens.note(token.identifier().sequence, now);
            }
        }
    }

    /// Whether the request's only credential is a token that no replica will accept.
    fn has_bad_token(&self, peers: &Peers, request: &ClientRequest) -> bool {
        let Some(tokens) = &self.access.tokens else { return false };
        let is_bad = |token: Token| {
            let was_refused = peers.heard.lock().tokens.learned_at(&token.identifier().sequence).is_some();
            was_refused || tokens.is_forged(&token) || tokens.was_removed(&token)
        };
        request.claims.delegation.is_some()
            && !self.access.has_login(&request.claims)
            && request.token().is_none_or(is_bad)
    }
}

/// What peers have told this replica of.
pub(super) fn heard_floors(peers: &Peers, request: &ClientRequest) -> Floors {
    let heard = peers.heard.lock();
    let token = if heard.tokens.is_empty() { None } else { request.token() };
    Floors {
        keys: request.route.keys().filter_map(|key| heard.keys.learned_at(key)).max(),
        token: token.and_then(|token| heard.tokens.learned_at(&token.identifier().sequence)),
    }
}
