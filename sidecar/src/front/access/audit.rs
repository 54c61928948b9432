//! Logs what the JVM's own audit cannot see: the client's address, and the token behind a login.
//!
//! A task may decrypt thousands of times a second, so a repeat within the same minute is left out.

use std::{
    hash::{BuildHasher as _, Hash, RandomState},
    net::IpAddr,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

use crate::tokens::{Error, Identifier};

const SLOTS: usize = 8192;

pub struct Audit {
    began: Instant,
    hasher: RandomState,
    /// Hashes of recent lines. A collision only repeats a line.
    recent: Box<[AtomicU64]>,
}

impl Audit {
    pub fn new() -> Self {
        let recent = (0..SLOTS).map(|_| AtomicU64::new(0)).collect();
        Self { began: Instant::now(), hasher: RandomState::new(), recent }
    }

    pub fn token_use(&self, token: &Identifier, client: IpAddr) {
        let Identifier { owner: user, real_user, sequence, .. } = token;
        if self.is_news((sequence, client), Instant::now()) {
            tracing::info!(event = "use", outcome = "ok", user, real_user, sequence, %client, "audit");
        }
    }

    pub fn bad_token(&self, error: Error, client: IpAddr) {
        let reason = error.to_string();
        if self.is_news((&reason, client), Instant::now()) {
            tracing::info!(event = "use", outcome = error.label(), reason, %client, "audit");
        }
    }

    /// The JVM has yet to judge the user acted for.
    pub fn impersonation(&self, real_user: &str, user: &str, client: IpAddr) {
        self.do_as("forwarded", real_user, user, client);
    }

    pub fn bad_impersonation(&self, real_user: &str, user: &str, client: IpAddr) {
        self.do_as("denied", real_user, user, client);
    }

    fn do_as(&self, outcome: &str, real_user: &str, user: &str, client: IpAddr) {
        if self.is_news((outcome, real_user, user, client), Instant::now()) {
            tracing::info!(event = "doAs", outcome, user, real_user, %client, "audit");
        }
    }

    fn is_news(&self, line: impl Hash, now: Instant) -> bool {
        let hash = self.hasher.hash_one((line, now.duration_since(self.began).as_secs() / 60));
        let slot = usize::try_from(hash % SLOTS as u64).unwrap_or_default();
        self.recent[slot].swap(hash, Ordering::Relaxed) != hash
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_line_is_repeated_once_a_minute() {
        let audit = Audit::new();
        let news = [("a", 0), ("a", 59), ("b", 59), ("a", 60)]
            .map(|(line, second)| audit.is_news(line, audit.began + Duration::from_secs(second)));
        assert_eq!(news, [true, false, true, true]);
    }
}
