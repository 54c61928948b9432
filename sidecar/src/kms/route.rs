//! Works out what a request does and to which keys.
//!
//! Tomcat and Jersey accept many spellings of one path. Rather than guess at them all, the front
//! forwards only known routes, and rebuilds each path from what it understood.

use hyper::{Method, Uri};
use kms_common::config::RESERVED_USER;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The width of Ranger's alias column.
pub const MAX_ALIAS_CHARS: usize = 255;
/// Of the path and query once they are escaped for the JVM. No URI can pass 65,534.
pub const MAX_TARGET_BYTES: usize = 65_000;
/// What may follow a key's name in a path.
const PARTS_OF_A_KEY: [&str; 7] =
    ["_metadata", "_currentversion", "_versions", "_eek", "_dek", "_invalidatecache", "_reencryptbatch"];
/// Ranger makes no key of this name.
const NO_KEY: &str = "-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// Touches no key: the handshake, token operations and status pages.
    Keyless,
    Listing,
    Use(Vec<KeyUse>),
    /// Names further key versions in its body.
    ReencryptBatch(KeyUse),
    Invalidate,
    /// Names its key in its body.
    Create,
    Roll(String),
    Delete(String),
}

impl Route {
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Create | Self::Roll(_) | Self::Delete(_))
    }

    /// The keys that it reads, as Ranger stores their names.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        let uses = match self {
            Self::Use(uses) => &uses[..],
            Self::ReencryptBatch(key_use) => std::slice::from_ref(key_use),
            _ => &[],
        };
        uses.iter().map(|key_use| key_use.key.as_str())
    }

    /// For metrics.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Keyless | Self::Invalidate => "other",
            Self::Listing => "key_list",
            Self::Use(_) | Self::ReencryptBatch(_) => "key_use",
            Self::Create | Self::Roll(_) | Self::Delete(_) => "key_write",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyUse {
    /// As Ranger stores it, in lower case.
    pub key: String,
    /// As the client wrote it. The JVM's caches keep each spelling apart.
    pub spelling: String,
    pub version: Option<u32>,
}

impl KeyUse {
    /// A name that no key of Ranger's can have counts as one absent key. Key safety must not note the
    /// name itself, since Tomcat would refuse the request that empties the caches for it.
    pub fn name(spelling: &str) -> Self {
        let spelling = if is_plain(spelling) { spelling } else { NO_KEY };
        let key = spelling.split('@').next().unwrap_or_default().to_lowercase();
        Self { key, spelling: spelling.to_owned(), version: None }
    }

    /// `name@n`. Anything else is taken for a version that does not exist.
    pub fn version(spelling: &str) -> Self {
        let (name, number) = spelling.rsplit_once('@').unwrap_or((spelling, ""));
        Self { version: Some(number.parse().unwrap_or(u32::MAX)), ..Self::name(name) }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unroutable {
    Unknown,
    OddName,
    ReservedUser,
    TooLong,
}

/// A path in the KMS's API, as Jersey reads it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    /// `part` is empty for the key itself.
    Key {
        name: Name,
        part: &'static str,
    },
    Version {
        name: Name,
        part: &'static str,
    },
    /// One that names no key, by its segments.
    Other(Vec<String>),
}

/// By its segments: a slash in a name may come escaped or not, and servers tell the two apart.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Name(Vec<String>);

impl Name {
    fn decode(raw: &[&str]) -> Result<Self, Unroutable> {
        let name = Self(raw.iter().map(|segment| decode(segment)).collect::<Result<_, _>>()?);
        if name.0 == [""] { Err(Unroutable::OddName) } else { Ok(name) }
    }

    pub fn text(&self) -> String {
        self.0.join("/")
    }

    /// No segment but the first may come to look like a part of a key.
    fn encode(&self) -> String {
        let segments: Vec<_> = self.0.iter().map(|segment| encode(segment)).collect();
        segments.join("/").replace("/_", "/%5F")
    }
}

impl Resource {
    pub fn parse(path: &str) -> Result<Self, Unroutable> {
        // What follows a semicolon in a segment is a parameter, and no route has any.
        let raw: Vec<_> =
            path.split('/').map(|segment| segment.split(';').next().unwrap_or_default()).collect();
        let (mut start, mut rest) = (Vec::new(), raw.as_slice());
        while let [segment, after @ ..] = rest {
            match start.as_slice() {
                ["kms", "v1", "key"] => {
                    let (name, part) = split_part(rest, &PARTS_OF_A_KEY);
                    return Ok(Self::Key { name: Name::decode(name)?, part });
                }
                ["kms", "v1", "keyversion"] => {
                    let (name, part) = split_part(rest, &["_eek"]);
                    return Ok(Self::Version { name: Name::decode(name)?, part });
                }
                _ if segment.is_empty() => {}
                _ => start.push(*segment),
            }
            rest = after;
        }
        Ok(Self::Other(start.into_iter().map(decode).collect::<Result<_, _>>()?))
    }

    fn path(&self) -> String {
        let (collection, name, part) = match self {
            Self::Key { name, part } => ("key", name, part),
            Self::Version { name, part } => ("keyversion", name, part),
            Self::Other(segments) if *segments == ["kms", "v1"] => return "/kms/v1/".to_owned(),
            Self::Other(segments) => {
                return segments.iter().flat_map(|one| ["/".to_owned(), encode(one)]).collect();
            }
        };
        let separator = if part.is_empty() { "" } else { "/" };
        format!("/kms/v1/{collection}/{}{separator}{part}", name.encode())
    }

    fn is_in_api(&self) -> bool {
        match self {
            Self::Key { .. } | Self::Version { .. } => true,
            Self::Other(segments) => segments.get(..2).is_some_and(|start| start == ["kms", "v1"]),
        }
    }

    fn route(&self, method: &Method, query: &str) -> Option<Route> {
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        Some(match self {
            _ if method == "OPTIONS" && self.is_in_api() => Route::Keyless,
            Self::Key { name, part } => match (method, *part) {
                ("POST", "") => Route::Roll(name.text()),
                ("DELETE", "") => Route::Delete(name.text()),
                ("POST", "_invalidatecache") => Route::Invalidate,
                ("POST", "_reencryptbatch") => Route::ReencryptBatch(KeyUse::name(&name.text())),
                ("GET", "" | "_metadata" | "_currentversion" | "_versions" | "_eek" | "_dek") => {
                    Route::Use(vec![KeyUse::name(&name.text())])
                }
                _ => return None,
            },
            Self::Version { name, part } => match (method, *part) {
                ("GET", "") | ("POST", "_eek") => Route::Use(vec![KeyUse::version(&name.text())]),
                _ => return None,
            },
            Self::Other(segments) => {
                let segments: Vec<_> = segments.iter().map(String::as_str).collect();
                match (method, segments.as_slice()) {
                    ("GET" | "PUT", ["kms", "v1"])
                    | ("GET", ["kms", "api", "status"] | ["kms", "metrics", "prometheus" | "json"]) => {
                        Route::Keyless
                    }
                    ("POST", ["kms", "v1", "keys"]) => Route::Create,
                    ("GET", ["kms", "v1", "keys", "names"]) => Route::Listing,
                    ("GET", ["kms", "v1", "keys", "metadata"]) => Route::Use(keys_in_query(query)),
                    _ => return None,
                }
            }
        })
    }
}

/// A name takes all that it can, slashes too. A part counts only if it is not escaped.
fn split_part<'a>(raw: &'a [&'a str], parts: &[&'static str]) -> (&'a [&'a str], &'static str) {
    if let [name @ .., last] = raw.strip_suffix(&[""]).unwrap_or(raw)
        && let Some(part) = parts.iter().find(|part| *part == last)
        && !name.is_empty()
    {
        return (name, part);
    }
    (raw, "")
}

/// Refuses what a server could take for a step up the path, which would lead out of the API.
fn decode(segment: &str) -> Result<String, Unroutable> {
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if !segment.split('%').skip(1).all(is_escape) {
        return Err(Unroutable::OddName);
    }
    let text = percent_decode_str(segment).decode_utf8_lossy();
    let is_a_step = |piece: &str| matches!(piece.split(';').next(), Some("." | ".."));
    if text.split(['/', '\\']).any(is_a_step) { Err(Unroutable::OddName) } else { Ok(text.into_owned()) }
}

/// The route, and the path and query to forward.
pub fn parse(method: &Method, uri: &Uri) -> Result<(Route, String), Unroutable> {
    let query = uri.query().unwrap_or_default();
    if mentions_reserved_user(query) {
        return Err(Unroutable::ReservedUser);
    }
    let resource = Resource::parse(uri.path())?;
    // The JVM's filter answers a token operation before any route is looked for.
    let may_be_token_operation = || {
        matches!(*method, Method::GET | Method::PUT)
            && query.split(['&', ';']).any(|pair| pair.starts_with("op="))
    };
    let (route, mut target) = match resource.route(method, query) {
        Some(route) => (route, resource.path()),
        None if resource.is_in_api() && may_be_token_operation() => (Route::Keyless, "/kms/v1/".to_owned()),
        None => return Err(Unroutable::Unknown),
    };
    if target.len() + query.len().max(escaped_length(query)) > MAX_TARGET_BYTES {
        return Err(Unroutable::TooLong);
    }
    if !query.is_empty() {
        target.extend(["?", query]);
    }
    Ok((route, target))
}

pub fn encode(segment: &str) -> String {
    utf8_percent_encode(segment, SEGMENT).to_string()
}

fn escaped_length(query: &str) -> usize {
    let length = |text: &str| utf8_percent_encode(text, SEGMENT).map(str::len).sum::<usize>();
    form_urlencoded::parse(query.as_bytes()).map(|(name, value)| length(&name) + length(&value) + 2).sum()
}

/// Whether Ranger's table could hold the name, and Tomcat would take it in a path.
pub fn is_plain(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..")
        && segment.chars().count() <= MAX_ALIAS_CHARS
        && !segment.chars().any(|c| c.is_control() || "/\\".contains(c))
}

fn keys_in_query(query: &str) -> Vec<KeyUse> {
    let names = form_urlencoded::parse(query.as_bytes()).filter(|(parameter, _)| parameter == "key");
    names.map(|(_, name)| KeyUse::name(&name)).collect()
}

/// With simple authentication a caller is whoever its query says. Some clients encode names twice.
fn mentions_reserved_user(query: &str) -> bool {
    let once = percent_decode_str(query).decode_utf8_lossy();
    percent_decode_str(&once).decode_utf8_lossy().to_lowercase().contains(RESERVED_USER)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(request: &str) -> Result<(Route, String), Unroutable> {
        let (method, target) = request.split_once(' ').unwrap();
        parse(&method.parse().unwrap(), &target.parse().unwrap())
    }

    #[test]
    fn every_route_and_spelling_names_the_stored_key() {
        for request in [
            "GET /kms/v1/key/zk",
            "GET /kms/v1/key/ZK/_eek?eek_op=generate",
            "HEAD //kms/v1//key/%7Ak/_currentversion/",
            "GET /kms/v1/key/zk;x=1/_eek;y",
            "GET /kms/v1/key/z%E2%84%AA/_dek",
            "GET /kms/v1/key/zk@0/_versions",
            "GET /kms/v1/keyversion/Zk%400",
            "POST /kms/v1/keyversion/zK@12/_eek?eek_op=reencrypt",
            "GET /kms/v1/keys/metadata?%6Bey=Z%4B",
        ] {
            let Ok((Route::Use(uses), _)) = route(request) else { panic!("{request}") };
            assert_eq!(uses[0].key, "zk", "{request}");
        }
    }

    #[test]
    fn the_forwarded_path_is_the_one_that_was_understood() {
        let forwarded = |request| route(request).unwrap().1;
        assert_eq!(forwarded("GET //kms/v1/key/%41%2541/_eek/?a=%20"), "/kms/v1/key/A%2541/_eek?a=%20");
        assert_eq!(forwarded("PUT /kms/v1?op=x"), "/kms/v1/?op=x");
    }

    #[test]
    fn a_name_takes_all_that_is_not_a_part_of_a_key() {
        for (path, name, forwarded) in [
            ("team%2Fzone", "team/zone", "team%2Fzone"),
            ("team/zone", "team/zone", "team/zone"),
            ("zk/", "zk/", "zk/"),
            ("a%3Bb%5Cc@d", "a;b\\c@d", "a%3Bb%5Cc%40d"),
            ("_eek", "_eek", "_eek"),
            ("zk/%5Finvalidatecache", "zk/_invalidatecache", "zk/%5Finvalidatecache"),
        ] {
            let expected = (Route::Roll(name.to_owned()), format!("/kms/v1/key/{forwarded}"));
            assert_eq!(route(&format!("POST /kms/v1/key/{path}")), Ok(expected));
        }
    }

    #[test]
    fn key_safety_never_notes_a_name_that_tomcat_would_refuse() {
        for request in
            ["key/zk@a%2Fb/_eek", "keyversion/a/b@0", "keys/metadata?key=a%5Cb", "keys/metadata?key="]
        {
            let Ok((Route::Use(uses), _)) = route(&format!("GET /kms/v1/{request}")) else {
                panic!("{request}")
            };
            assert_eq!(uses[0].spelling, NO_KEY);
        }
    }

    #[test]
    fn what_tomcat_would_reinterpret_is_not_forwarded() {
        for request in [
            "GET /kms/v1/key/..;x=1/_eek",
            "GET /kms/v1/key/other/../zk/_eek",
            "GET /kms/v1/key/a%2F..%2F..%2F..%2F..%2Fjmx",
            "GET /kms/v1/key/a%5C..%3B/_eek",
            "OPTIONS /kms/v1/%2e%2e/jmx",
            "DELETE /kms/v1/key/zk/_metadata",
            "GET /kms/v1/key//_metadata",
            "GET /jmx?op=GETDELEGATIONTOKEN",
            "GET /kms/v1/key/%zz",
            "GET /jmx",
        ] {
            assert!(route(request).is_err(), "{request}");
        }
    }

    #[test]
    fn a_target_that_escaping_makes_too_long_is_refused() {
        assert!(route(&format!("GET /kms/v1/keys/metadata?{}", "key=a&".repeat(10_000))).is_ok());
        for request in [
            format!("GET /kms/v1/keys/names?eek_op={}", "!".repeat(30_000)),
            format!("OPTIONS /kms/v1{}", "/!!!".repeat(10_000)),
        ] {
            assert_eq!(route(&request), Err(Unroutable::TooLong));
        }
    }

    #[test]
    fn no_client_can_claim_the_reserved_user() {
        for query in ["user.name=kms-operator.front", "x;doAs=KMS-operator%252Efront%40REALM"] {
            assert_eq!(route(&format!("GET /kms/v1/keys/names?{query}")), Err(Unroutable::ReservedUser));
        }
    }
}
