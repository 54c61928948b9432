//! Get, renew and cancel, with Hadoop's statuses.

use std::net::IpAddr;

use hyper::{StatusCode, header};
use serde_json::json;

use super::{Access, Caller, Finish, audit::Line, caller::fits_a_cookie};
use crate::{
    front::error::{Error, Failed, Invalid, OutcomeUnknown},
    identity::{Claims, Operation, Secret},
    kms::{
        client::Call,
        cookie::CookieSigner,
        reply::{self, Reply},
    },
    tokens::{self, Canceller, NewToken, Token, TokenManager},
};

/// Whom an operation is for.
struct Actor {
    /// The short name of the effective user.
    user: String,
    /// The proxy user, or empty.
    real_user: String,
    /// What a new token calls the user.
    owner: String,
    finish: Finish,
}

/// A token operation whose caller is known. Carrying it out needs no JVM.
pub(crate) struct TokenOperation(Asked);

enum Asked {
    By(Actor, Operation),
    /// By a caller with no login, who has only the token to show.
    Cancel(Secret),
}

impl Access {
    /// `None` unless the request is a token operation and the front serves them.
    pub(crate) async fn token_operation(
        &self,
        call: &Call,
        claims: &Claims,
        client: IpAddr,
    ) -> Result<Option<TokenOperation>, Error> {
        let (Some(_), Some(operation)) = (&self.tokens, &claims.operation) else { return Ok(None) };
        let found = |asked| Ok(Some(TokenOperation(asked)));
        let caller = match (self.by_cookie(claims), operation) {
            (Some(caller), _) => caller,
            (None, Operation::Cancel { token }) => return found(Asked::Cancel(token.clone())),
            // Simple authentication takes a name on trust, so there is nothing to ask the JVM.
            _ if self.kms.signer().is_some_and(CookieSigner::is_simple) => {
                Caller::by_name(claims.user_name.as_ref().ok_or(Failed::NoUserName)?)?
            }
            _ => self.by_handshake(call, claims, client).await?,
        };
        found(Asked::By(self.actor(caller, call, claims, client).await?, operation.clone()))
    }

    pub(crate) async fn carry_out(
        &self,
        TokenOperation(asked): TokenOperation,
        client: IpAddr,
    ) -> Result<Reply, Error> {
        let tokens = self.tokens.as_ref().ok_or(Invalid::UnknownRoute)?;
        let (actor, operation) = match asked {
            Asked::By(actor, operation) => (actor, operation),
            Asked::Cancel(token) => return self.cancel(tokens, &token, None, client).await,
        };
        let reply = match &operation {
            Operation::Get { renewer, service } => {
                self.create(tokens, &actor, renewer.as_deref(), service.as_deref(), client).await
            }
            Operation::Renew { token } => self.renew(tokens, token, &actor, client).await,
            Operation::Cancel { token } => self.cancel(tokens, token, Some(&actor), client).await,
        };
        let mut reply = actor.finish.apply(reply.unwrap_or_else(Error::into_reply));
        // As in Hadoop, a token operation is no login.
        reply.headers_mut().remove(header::SET_COOKIE);
        Ok(reply)
    }

    async fn actor(
        &self,
        caller: Caller,
        call: &Call,
        claims: &Claims,
        client: IpAddr,
    ) -> Result<Actor, Error> {
        let user = self.short_name(&caller.login.user)?;
        let Some(target) = &claims.do_as else {
            // The JVM can be told of such a user only by the principal that it maps to the name.
            let owner = if fits_a_cookie(&user) { user.clone() } else { caller.login.principal };
            return Ok(Actor { user, owner, real_user: String::new(), finish: caller.finish });
        };
        self.check_host(&user, target, client)?;
        // Only the JVM knows groups.
        if let Err(error) = self.send_options(call, claims, caller.credential(Some(target)), client).await {
            let reply = Finish::HideCookie.apply(error.into_reply());
            let outcome = if reply.status() == StatusCode::FORBIDDEN { "denied" } else { "failed" };
            self.audit.do_as(outcome, &user, target, client);
            return Err(Error::RefusedByKms(reply.into()));
        }
        let owner = self.short_name(target)?;
        Ok(Actor { user: owner.clone(), owner, real_user: user, finish: caller.finish })
    }

    async fn create(
        &self,
        tokens: &TokenManager,
        actor: &Actor,
        renewer: Option<&str>,
        service: Option<&str>,
        client: IpAddr,
    ) -> Result<Reply, Error> {
        let renewer = match renewer {
            Some(name) => self.rules.short_name(name).map_err(|error| {
                self.audit.write(Line::by("create", "failed", &actor.user, &actor.real_user), client);
                Failed::Renewer(error)
            })?,
            None => actor.user.clone(),
        };
        let names = NewToken { owner: actor.owner.clone(), renewer, real_user: actor.real_user.clone() };
        let outcome = tokens.create(names).await;
        self.record("create", Some(actor), outcome.as_ref().ok(), outcome.as_ref().err(), client);
        let token = outcome.map_err(|error| refused(error, Failed::TokenCreate))?;
        let text = token.to_url_string(service.unwrap_or_default());
        Ok(reply::json(StatusCode::OK, &json!({"Token": {"urlString": text}})))
    }

    async fn renew(
        &self,
        tokens: &TokenManager,
        text: &Secret,
        actor: &Actor,
        client: IpAddr,
    ) -> Result<Reply, Error> {
        let token = Token::from_url_string(text.expose());
        let outcome = match &token {
            Ok(token) => tokens.renew(token, &actor.user).await,
            Err(error) => Err((*error).into()),
        };
        self.record("renew", Some(actor), token.as_ref().ok(), outcome.as_ref().err(), client);
        let date = outcome.map_err(|error| refused(error, Failed::TokenRenew))?;
        Ok(reply::json(StatusCode::OK, &json!({"long": date})))
    }

    async fn cancel(
        &self,
        tokens: &TokenManager,
        text: &Secret,
        actor: Option<&Actor>,
        client: IpAddr,
    ) -> Result<Reply, Error> {
        let token = Token::from_url_string(text.expose());
        let canceller = match (actor, &token) {
            (None, _) => Canceller::Holder,
            (Some(actor), Ok(token)) if token.identifier().owner == actor.owner => {
                Canceller::User(&actor.owner)
            }
            (Some(actor), _) => Canceller::User(&actor.user),
        };
        let outcome = match &token {
            Ok(token) => tokens.cancel(token, canceller).await,
            Err(error) => Err((*error).into()),
        };
        match (outcome, actor) {
            // Anyone can send this, so it must not be able to fill the log.
            (Err(error), None) => self.audit.bad_token("cancel", error, client),
            _ => self.record("cancel", actor, token.as_ref().ok(), outcome.as_ref().err(), client),
        }
        outcome.map_err(|error| refused(error, Failed::TokenCancel))?;
        Ok(Reply::default())
    }

    fn record(
        &self,
        event: &str,
        actor: Option<&Actor>,
        token: Option<&Token>,
        error: Option<&tokens::Error>,
        client: IpAddr,
    ) {
        // Whoever cancels a token with no other login has proved to hold it, and acts as its owner.
        let (user, real_user) = match (actor, token.map(Token::identifier)) {
            (Some(actor), _) => (actor.user.as_str(), actor.real_user.as_str()),
            (None, Some(names)) => (names.owner.as_str(), names.real_user.as_str()),
            (None, None) => ("", ""),
        };
        let line = Line::by(event, error.map_or("ok", |error| error.label()), user, real_user);
        self.audit.write(Line { sequence: token.map(|token| token.identifier().sequence), ..line }, client);
    }
}

/// Hadoop sends an HTML page for a final refusal, which its client turns into an `IOException`.
fn refused(error: tokens::Error, failed: fn(tokens::Error) -> Failed) -> Error {
    match error {
        tokens::Error::CannotTell(why) => OutcomeUnknown::TokenWrite(why).into(),
        error => failed(error).into(),
    }
}
