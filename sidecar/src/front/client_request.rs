//! A client's request once it has been read, in a form that can be tried on more than one replica.

use std::{net::IpAddr, sync::OnceLock};

use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, COOKIE, HeaderValue, SET_COOKIE, WWW_AUTHENTICATE},
};

use crate::{
    identity::Claims,
    kms::{
        client::Call,
        reply::Reply,
        route::{KeyUse, Route},
    },
    tokens::Token,
};

#[derive(Clone)]
pub(super) struct ClientRequest {
    pub route: Route,
    pub call: Call,
    pub claims: Claims,
    pub client: IpAddr,
}

impl ClientRequest {
    pub fn deleted_key(&self) -> Option<String> {
        let Route::Delete(name) = &self.route else { return None };
        Some(KeyUse::name(name).key)
    }

    /// The token that it authenticates with, if it is well formed.
    pub fn token(&self) -> Option<Token> {
        Token::from_url_string(self.claims.delegation.as_ref()?.expose()).ok()
    }
}

/// A JVM accepts a Kerberos ticket once. After that the request travels with the cookie that it earned, and
/// its reply completes the handshake, whichever replica gives it.
#[derive(Default)]
pub(super) struct Login(OnceLock<(HeaderValue, HeaderMap)>);

impl Login {
    /// Keeps the first login that `headers`, those of a JVM's reply, show.
    pub fn note(&self, headers: &HeaderMap) {
        let cookie = headers.get_all(SET_COOKIE).iter().find_map(|line| {
            let pair = line.as_bytes().split(|&byte| byte == b';').next()?;
            let value = pair.strip_prefix(b"hadoop.auth=")?;
            HeaderValue::from_bytes(pair).ok().filter(|_| !matches!(value, b"" | b"\"\""))
        });
        let Some(cookie) = cookie else { return };
        let is_handshake = |name| name == SET_COOKIE || name == WWW_AUTHENTICATE;
        let handshake = headers.iter().filter(|(name, _)| is_handshake(*name));
        let _ = self.0.set((cookie, handshake.map(|(name, value)| (name.clone(), value.clone())).collect()));
    }

    pub fn has_unspent_ticket(&self, request: &ClientRequest) -> bool {
        self.0.get().is_none() && request.call.headers.contains_key(AUTHORIZATION)
    }

    pub fn applied_to(&self, request: &ClientRequest) -> ClientRequest {
        let mut request = request.clone();
        if let Some((cookie, _)) = self.0.get()
            && request.call.headers.remove(AUTHORIZATION).is_some()
        {
            let Call { method, target, headers, .. } = &mut request.call;
            headers.insert(COOKIE, cookie.clone());
            let query = target.split_once('?').map(|(_, query)| query);
            request.claims.cookie =
                Claims::parse(method, query, headers).ok().and_then(|claims| claims.cookie);
        }
        request
    }

    pub fn complete(self, mut reply: Reply) -> Reply {
        if let Some((_, handshake)) = self.0.into_inner()
            && !reply.headers().contains_key(SET_COOKIE)
        {
            reply.headers_mut().extend(handshake);
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use hyper::Method;

    use super::*;

    #[test]
    fn a_spent_ticket_travels_as_its_cookie_and_the_reply_completes_the_handshake() {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static("Negotiate ticket"))]);
        let claims = Claims::parse(&Method::GET, None, &headers).unwrap();
        let call =
            Call { method: Method::GET, target: "/kms/v1/keys/names".into(), headers, body: "".into() };
        let request = ClientRequest { route: Route::Listing, call, claims, client: [127, 0, 0, 1].into() };
        let reply = |cookie| {
            HeaderMap::from_iter([
                (SET_COOKIE, HeaderValue::from_static(cookie)),
                (WWW_AUTHENTICATE, HeaderValue::from_static("Negotiate answer")),
            ])
        };
        let login = Login::default();
        login.note(&reply("hadoop.auth=; Path=/"));
        assert!(login.has_unspent_ticket(&request));
        assert!(login.applied_to(&request).call.headers.contains_key(AUTHORIZATION));

        let issued = reply("hadoop.auth=\"u=alice&s=x\"; Path=/");
        login.note(&issued);
        let sent = login.applied_to(&request);
        assert!(!sent.call.headers.contains_key(AUTHORIZATION));
        assert_eq!(sent.claims.cookie.unwrap().expose(), "u=alice&s=x");
        assert_eq!(*login.complete(Reply::default()).headers(), issued);
    }
}
