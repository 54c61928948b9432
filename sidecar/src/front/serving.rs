//! Serves a request on this replica: the login, the queue, the key's gate or the write, and the audit.

use std::{net::IpAddr, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use hyper::{Method, header};
use kms_common::config::DEFAULT_WRITE_TIMEOUT;
use tokio::time::timeout;

use super::{
    Front,
    access::{Authenticated, Finish, KeyAccess},
    admission::{Flow, Place},
    client_request::{ClientRequest, Login},
    detach::Detachable,
    error::{Error, NotStarted, OutcomeUnknown, Undone},
    keystore,
};
use crate::{
    identity::Claims,
    keys::{
        KeySafety,
        request::{Write, parse_batch},
    },
    kms::{
        activity::Allowance,
        client::{self, Call},
        reply::Reply,
        route::{KeyUse, Route},
    },
    locks::Reservation,
};

const PROOF_DEADLINE: Duration = Duration::from_millis(250);
const LOGIN_DEADLINE: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const WRITABLE_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Where a request comes from.
#[derive(Clone, Copy)]
struct Origin {
    address: IpAddr,
    flow: Flow,
    terms: Terms,
    /// The JVM has just accepted this very login.
    is_login_tried: bool,
}

/// What changes for a request when there are other replicas that could serve it.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub may_go_elsewhere: bool,
    /// Keys that were deleted before then must be gone here too.
    pub keys_floor: Option<Duration>,
    /// A write must first see the JVM answer, since one that it leaves unanswered cannot go elsewhere.
    pub wants_proof: bool,
}

impl Front {
    pub(super) async fn serve_here(
        self: &Arc<Self>,
        ClientRequest { route, call, claims, client }: ClientRequest,
        terms: Terms,
        login: &Login,
    ) -> Result<Reply, Error> {
        if let Some(problem) = self.kms_problem()
            && !(terms.may_go_elsewhere
                && claims.operation.is_some()
                && !self.access.operation_needs_jvm(&claims))
        {
            return Err(NotStarted::from(problem).into());
        }
        if let Some(operation) = self.access.token_operation(&call, &claims, client).await? {
            // The store's write goes on if the client hangs up, so its audit must too.
            let front = self.clone();
            return Detachable::new(|| (), async move { front.access.carry_out(operation, client).await })
                .await;
        }
        // The JVM's filter answers a token operation, whatever its path.
        let route = if claims.operation.is_some() { Route::Keyless } else { route };
        let authenticated = self.access.authenticate(call, &claims, client).await?;
        let origin = Origin {
            address: client,
            flow: self.access.flow(&authenticated, &claims, client),
            terms,
            is_login_tried: false,
        };
        if let Authenticated::Checked(_, Finish::Handshake(headers)) = &authenticated {
            login.note(headers);
        }
        let reply = match authenticated {
            Authenticated::Checked(call, finish) => finish.apply(self.serve(route, call, origin).await),
            Authenticated::Unchecked(call) => self.serve_unchecked(route, call, &claims, origin).await?,
        };
        self.access.forget_cancelled_token(&claims);
        Ok(reply)
    }

    /// Nothing takes a lock, notes a key or waits for the database on behalf of a caller with no login.
    async fn serve_unchecked(
        self: &Arc<Self>,
        route: Route,
        call: Call,
        claims: &Claims,
        mut origin: Origin,
    ) -> Result<Reply, Error> {
        let is_only_forwarded = route == Route::Keyless || self.keys.is_none() && !route.is_write();
        if !is_only_forwarded {
            // Boxed, so that a decrypt does not pay for its size.
            origin.is_login_tried =
                Box::pin(self.access.check_login(&route, &call, claims, origin.address)).await?;
        }
        let reply = self.serve(route, call, origin).await;
        self.access.note_answer(is_only_forwarded, claims, reply.status());
        Ok(reply)
    }

    async fn serve(self: &Arc<Self>, route: Route, call: Call, origin: Origin) -> Reply {
        if !route.is_write() {
            return self.audited(route, call, origin).await;
        }
        // In its own task, so that a client that hangs up leaves no write unverified or unrecorded.
        let front = self.clone();
        let writing = self.tasks.spawn(async move { front.audited(route, call, origin).await });
        writing.await.unwrap_or_else(|_| Error::from(OutcomeUnknown::Interrupted).into_reply())
    }

    async fn audited(&self, route: Route, call: Call, origin: Origin) -> Reply {
        let access = KeyAccess::of(&route, &call, origin.address);
        let reply = self.dispatch(route, call, origin).await.unwrap_or_else(Error::into_reply);
        // The replica that serves it records it.
        let goes_elsewhere = origin.terms.may_go_elsewhere && reply.extensions().get::<Undone>().is_some();
        if let Some(access) = access.filter(|_| !goes_elsewhere) {
            self.access.audit.key_use(&access, &reply);
        }
        reply
    }

    async fn dispatch(&self, route: Route, mut call: Call, origin: Origin) -> Result<Reply, Error> {
        let Origin { flow, terms, .. } = origin;
        if let Some((keys, floor)) = self.keys.as_ref().zip(terms.keys_floor) {
            keys.catch_up_on(route.keys(), floor).await?;
        }
        let write = match (route, &self.keys) {
            (route, None) if route.is_write() => Write::parse_for_keystore(&route, &call.body)?,
            (Route::Create, _) => Write::parse_create(&mut call.body)?,
            (Route::Roll(name), _) => Write::parse_roll(&name, &call.body)?,
            (Route::Delete(name), _) => Write::parse_delete(&name)?,
            (Route::Keyless, _) | (_, None) => return Ok(self.admission.forward(flow, call).await?),
            (Route::Listing, Some(keys)) => {
                let keys = keys.clone();
                return self.admission.list(flow, async move { Ok(keys.list_keys(call).await?) }).await;
            }
            (Route::Use(uses), Some(keys)) => return self.forward_through_gate(keys, uses, call, flow).await,
            (Route::ReencryptBatch(key), Some(keys)) => {
                let uses = parse_batch(&key, &call.body)?;
                return self.forward_through_gate(keys, uses, call, flow).await;
            }
            (Route::Invalidate, Some(keys)) => return self.answer_invalidation(keys, call, flow).await,
        };
        // Boxed, so that a decrypt does not pay for its size.
        Box::pin(self.write(write, call, origin)).await
    }

    async fn write(&self, write: Write, call: Call, origin: Origin) -> Result<Reply, Error> {
        if let Some(keys) = &self.keys {
            keys.check_writable()?;
        }
        let reservation = self.wait_for_earlier_writes(origin.terms).await?;
        if origin.terms.wants_proof && !self.kms.activity.has_table_work() {
            self.kms
                .ask(Method::GET, "keys/metadata", PROOF_DEADLINE)
                .await
                .map_err(|_| NotStarted::Unproven)?;
        }
        if let Some(keys) = &self.keys {
            if !origin.is_login_tried {
                self.try_login(&call).await?;
            }
            return Ok(keys.write_key(&write, call, reservation).await?);
        }
        let _hold = reservation.begin(write.operation.java_name());
        // A connection of its own, since a pooled one that fails may or may not have carried the request.
        let mut connection = self.kms.connect().await.map_err(NotStarted::Kms)?;
        let allowance = Allowance { usual: Duration::ZERO, limit: DEFAULT_WRITE_TIMEOUT };
        let _table_work = self.kms.activity.begin_table_work(allowance);
        let reply = connection.send(call, client::UNTIL_IT_ANSWERS).await.map_err(OutcomeUnknown::Kms)?;
        if let Some(directory) = self.keystore_dir.get()
            && reply.status().is_success()
        {
            keystore::sync(directory.clone()).await?;
        }
        Ok(reply)
    }

    /// An earlier write that has lost the database may hold the lock until it returns. A peer need not wait for that.
    async fn wait_for_earlier_writes(&self, terms: Terms) -> Result<Reservation, Error> {
        let mut reserving = pin!(self.write_lock.reserve(WRITE_TIMEOUT));
        loop {
            if let Ok(reservation) = timeout(WRITABLE_CHECK_INTERVAL, &mut reserving).await {
                return Ok(reservation.ok_or(NotStarted::TooManyWrites)?);
            }
            if let Some(keys) = self.keys.as_ref().filter(|_| terms.may_go_elsewhere) {
                keys.check_writable()?;
            }
        }
    }

    /// The JVM's login filter fails with 500 on a name that it cannot map. After a write, that would look
    /// like a failed store, and cost a restart.
    async fn try_login(&self, write: &Call) -> Result<(), Error> {
        // With no `@` or `/`, which the query would have escaped, a name needs no mapping.
        if !write.headers.contains_key(header::COOKIE) && !write.target.contains('%') {
            return Ok(());
        }
        let reply = self.kms.send(write.login_only(), LOGIN_DEADLINE).await.map_err(NotStarted::Kms)?;
        if reply.status().is_server_error() { Err(Error::RefusedByKms(reply.into())) } else { Ok(()) }
    }

    async fn forward_through_gate(
        &self,
        keys: &Arc<KeySafety>,
        uses: Vec<KeyUse>,
        call: Call,
        flow: Flow,
    ) -> Result<Reply, Error> {
        // The queue comes first, or a write would wait for requests that have not reached the JVM.
        let pass = self.admission.admit(flow, &call, Place::Back).await?;
        let (pass, in_flight) = match keys.try_begin_use(uses.into()) {
            Ok(in_flight) => (pass, in_flight),
            Err(uses) => {
                // Requests for a closed key must not keep other keys' requests from the JVM.
                drop(pass);
                let in_flight = keys.begin_use(uses).await?;
                (self.admission.admit(flow, &call, Place::Front).await?, in_flight)
            }
        };
        Ok(self.admission.send(pass, call, in_flight).await?)
    }

    /// The JVM's own `_invalidatecache` also flushes pending writes, so clients never reach it.
    async fn answer_invalidation(&self, keys: &KeySafety, call: Call, flow: Flow) -> Result<Reply, Error> {
        let login = Call { method: Method::OPTIONS, body: Bytes::new(), ..call };
        let login = self.admission.forward(flow, login).await?;
        if !login.status().is_success() {
            return Ok(login);
        }
        // Clients call this after a write that has succeeded, and would report it failed if we refused.
        let _ = keys.sync_now().await;
        Ok(Reply::default())
    }
}
