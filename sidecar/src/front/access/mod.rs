//! Decides who a request comes from, and what the JVM gets to see of it.
//!
//! The JVM takes a signed cookie for a full login and sees only our address, so no request is passed
//! on as it came: each is rebuilt with the one credential that the front decided on.

mod audit;
mod caller;
mod flow;
mod operations;
mod ring;
mod settings;
mod unchecked;
mod upstream;

use std::{collections::HashSet, net::IpAddr, sync::Arc, time::SystemTime};

use hyper::{HeaderMap, Method, StatusCode, header};
use kms_common::{config::RESERVED_USER, name_rules::NameRules};

pub use self::settings::read_site;
use self::{
    audit::Audit,
    caller::{Caller, breaks_a_cookie, fits_a_cookie},
    unchecked::Accepted,
    upstream::Credential,
};
pub(super) use self::{audit::KeyAccess, ring::CookieRing};
use super::{
    admission::{Admission, Flow},
    error::{Denied, Error, NotStarted},
};
use crate::{
    identity::{Claims, ProxyHosts, Secret, find_cookie, is_usable_name},
    kms::{
        client::{Call, KmsClient},
        cookie::{CookieSigner, Login},
        reply::Reply,
        route::encode,
    },
    tokens::{self, Identifier, Invalid, Token, TokenManager},
};

pub struct Access {
    kms: Arc<KmsClient>,
    pub(super) admission: Arc<Admission>,
    rules: NameRules,
    proxy_hosts: ProxyHosts,
    /// The proxy users that some ACL names as `~NAME`.
    real_users: HashSet<String>,
    accepted: Accepted,
    pub(super) audit: Audit,
    pub(super) ring: Arc<CookieRing>,
    /// `None` leaves tokens to the JVM.
    pub tokens: Option<TokenManager>,
}

/// What has to be done to the reply of an admitted request.
pub enum Finish {
    Nothing,
    /// Completes the handshake that we made with the JVM in the client's place.
    Handshake(HeaderMap),
    /// The JVM was given a cookie of our making, which no client may see.
    HideCookie,
}

/// A request as the JVM is to get it.
pub(crate) enum Authenticated {
    /// The front has checked its credential.
    Checked(Call, Finish),
    /// It has none, or one that only the JVM can judge.
    Unchecked(Call),
}

impl Access {
    /// In Hadoop's order: a valid cookie, then a token, then Kerberos or a bare name.
    pub(crate) async fn authenticate(
        &self,
        call: Call,
        claims: &Claims,
        client: IpAddr,
    ) -> Result<Authenticated, Error> {
        let rebuild = |call, credential| upstream::rebuild(call, claims, credential, self.tokens.is_none());
        let Some(signer) = self.kms.signer() else {
            return match claims.do_as {
                None => Ok(Authenticated::Unchecked(rebuild(call, Credential::AsClaimed)?)),
                Some(_) => Err(Denied::DoAsWithoutSecret.into()),
            };
        };
        let caller = match (self.by_cookie(claims), &claims.delegation, &self.tokens) {
            (Some(caller), ..) => caller,
            (None, Some(text), Some(tokens)) => {
                let token = self.verify_token(tokens, text, client).await?;
                return self.as_holder(call, claims, signer, token.identifier());
            }
            (None, Some(token), None) => {
                return Ok(Authenticated::Unchecked(rebuild(call, Credential::Token(token.expose()))?));
            }
            _ if signer.is_simple() => match (&claims.user_name, &claims.do_as) {
                (Some(name), Some(_)) => Caller::by_name(name)?,
                (Some(name), None) => {
                    return Ok(Authenticated::Unchecked(rebuild(call, Credential::Name(name, None))?));
                }
                (None, _) => return Ok(Authenticated::Unchecked(rebuild(call, Credential::Handshake)?)),
            },
            _ if !call.headers.contains_key(header::AUTHORIZATION) => {
                return Ok(Authenticated::Unchecked(rebuild(call, Credential::Handshake)?));
            }
            _ => self.by_handshake(&call, claims, client).await?,
        };
        let user = self.short_name(&caller.login.principal)?;
        if let Some(target) = &claims.do_as {
            self.check_host(&user, target, client)?;
            // The JVM has yet to check the user acted for.
            self.audit.do_as("forwarded", &user, target, client);
        }
        let call = rebuild(call, caller.credential(claims.do_as.as_deref()))?;
        Ok(Authenticated::Checked(call, caller.finish))
    }

    /// Whether its cookie is a valid login, which then wins over a token.
    pub(super) fn has_login(&self, claims: &Claims) -> bool {
        self.by_cookie(claims).is_some()
    }

    /// Only the JVM checks a ticket, or knows the groups that a proxy user may act for.
    pub(super) fn operation_needs_jvm(&self, claims: &Claims) -> bool {
        let is_known = self.kms.signer().is_some_and(CookieSigner::is_simple) || self.has_login(claims);
        self.tokens.is_none() || claims.do_as.is_some() || !is_known
    }

    fn by_cookie(&self, claims: &Claims) -> Option<Caller> {
        let cookie = claims.cookie.as_ref()?.expose();
        self.caller(cookie, Finish::Nothing).or_else(|| {
            Some(Caller::signed(self.kms.signer()?, self.ring.verify(cookie, SystemTime::now())?))
        })
    }

    fn caller(&self, cookie: &str, finish: Finish) -> Option<Caller> {
        let signer = self.kms.signer()?;
        let login = signer.verify(cookie, SystemTime::now())?;
        Some(Caller::with_cookie(signer, login, cookie, finish))
    }

    /// Has the JVM check the request's Kerberos ticket. Its refusal is the client's answer.
    async fn by_handshake(&self, call: &Call, claims: &Claims, client: IpAddr) -> Result<Caller, Error> {
        let reply = self.send_options(call, claims, Credential::Handshake, client).await?;
        let mut handshake = HeaderMap::new();
        for name in [header::SET_COOKIE, header::WWW_AUTHENTICATE] {
            for value in reply.headers().get_all(&name) {
                handshake.append(&name, value.clone());
            }
        }
        find_cookie(reply.headers().get_all(header::SET_COOKIE))
            .and_then(|cookie| self.caller(&cookie, Finish::Handshake(handshake)))
            .ok_or_else(|| Denied::NoCookieIssued.into())
    }

    /// An `OPTIONS` passes through the JVM's authentication and proxy-user checks, and does nothing.
    async fn send_options(
        &self,
        call: &Call,
        claims: &Claims,
        credential: Credential<'_>,
        client: IpAddr,
    ) -> Result<Reply, Error> {
        let options = Call {
            method: Method::OPTIONS,
            target: "/kms/v1/".to_owned(),
            headers: call.headers.clone(),
            body: bytes::Bytes::new(),
        };
        let mut options = upstream::rebuild(options, claims, credential, false)?;
        options.headers.remove(header::ACCEPT);
        let reply = self.admission.forward(Flow::of_address(client), options).await?;
        if reply.status().is_success() { Ok(reply) } else { Err(Error::RefusedByKms(reply.into())) }
    }

    async fn verify_token(
        &self,
        tokens: &TokenManager,
        text: &Secret,
        client: IpAddr,
    ) -> Result<Token, Error> {
        let refuse = |error: tokens::Error| match error {
            tokens::Error::CannotTell(why) => Error::from(NotStarted::Tokens(why)),
            error => {
                self.audit.bad_token("use", error, client);
                Denied::Token(error).into()
            }
        };
        let token = Token::from_url_string(text.expose()).map_err(|error| refuse(error.into()))?;
        tokens.verify(&token).await.map_err(refuse)?;
        let names = token.identifier();
        self.short_name(&names.owner).map_err(|_| refuse(Invalid::Owner.into()))?;
        self.audit.token_use(names, client);
        Ok(token)
    }

    /// Puts a login of our making in the place of a verified token.
    fn as_holder(
        &self,
        call: Call,
        claims: &Claims,
        signer: &CookieSigner,
        Identifier { owner, real_user, .. }: &Identifier,
    ) -> Result<Authenticated, Error> {
        let is_proxied = is_usable_name(real_user) && real_user != owner;
        // The JVM sees a real user only through `doAs`, and then checks its right to act for the owner,
        // which a stock KMS does not ask of a token. So it is told only if an ACL needs it, or if the
        // owner's name can reach it in no other way.
        let needs_do_as = is_proxied
            && (!signer.is_simple() && !fits_a_cookie(owner)
                || self.short_name(real_user).is_ok_and(|name| self.real_users.contains(&name)));
        let (principal, do_as) = if needs_do_as { (real_user, Some(owner.as_str())) } else { (owner, None) };
        if !signer.is_simple() && breaks_a_cookie(principal) {
            return Err(Denied::UnusableName.into());
        }
        let caller =
            Caller::signed(signer, Login { user: self.short_name(principal)?, principal: principal.clone() });
        let mut call = upstream::rebuild(call, claims, caller.credential(do_as), false)?;
        if is_proxied && let Ok(name) = encode(real_user).parse() {
            call.headers.insert(upstream::REAL_USER_HEADER, name);
        }
        Ok(Authenticated::Checked(call, caller.finish))
    }

    fn short_name(&self, name: &str) -> Result<String, Error> {
        match self.rules.short_name(name) {
            Ok(short) if is_usable_name(&short) && !short.eq_ignore_ascii_case(RESERVED_USER) => Ok(short),
            Ok(_) => Err(Denied::UnusableName.into()),
            Err(error) => Err(Denied::Unmapped(error).into()),
        }
    }

    fn check_host(&self, user: &str, target: &str, client: IpAddr) -> Result<(), Error> {
        let deny = || self.audit.do_as("denied", user, target, client);
        self.short_name(target).inspect_err(|_| deny())?;
        if self.proxy_hosts.allows(user, client) {
            return Ok(());
        }
        deny();
        Err(Denied::ProxyHost { user: user.to_owned(), target: target.to_owned(), client }.into())
    }
}

impl Finish {
    pub fn apply(self, mut reply: Reply) -> Reply {
        match self {
            Self::Nothing => {}
            Self::Handshake(headers) => reply.headers_mut().extend(headers),
            // The credential is good, so the fault is this pod's.
            Self::HideCookie if reply.status() == StatusCode::UNAUTHORIZED => {
                return Error::from(NotStarted::OwnCookieRefused).into_reply();
            }
            Self::HideCookie => drop(reply.headers_mut().remove(header::SET_COOKIE)),
        }
        reply
    }
}
