//! Create, renew and cancel. Each goes on past an unanswered write until its outcome is known, and is
//! safe even if that write lands later still. It gives up its token's lock meanwhile, so that an outage
//! of ZooKeeper is not reported as a stuck lock.

use std::time::Duration;

use prometheus::Gauge;
use tokio::time::Instant;

use super::{
    Denied, Error, Identifier, Invalid, Token, Unavailable,
    clock::after,
    codec::{MasterKey, Record},
    rules,
    shared::Shared,
    store::{Failure, Node, Stored},
    token_locks::TokenLock,
};

const RESOLVE_PAUSE: Duration = Duration::from_millis(100);

/// The names in a new token, already authorised and mapped. An absent renewer or real user is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewToken {
    pub owner: String,
    pub renewer: String,
    pub real_user: String,
}

/// Counts a write as in doubt for as long as it lives.
struct InDoubtGuard<'a>(&'a Gauge);

impl Drop for InDoubtGuard<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Shared {
    pub async fn create(&self, names: NewToken) -> Result<Token, Error> {
        let deadline = Instant::now() + self.settings.answer_timeout;
        while Instant::now() < deadline {
            let sequence = self.next_sequence().await?;
            let store = self.store()?;
            let NewToken { owner, renewer, real_user } = names.clone();
            let issue_date = self.now();
            let max_date = after(issue_date, self.settings.max_lifetime);
            let unsigned =
                Identifier { owner, renewer, real_user, issue_date, max_date, sequence, key_id: 0 };
            let token = self.keys.sign(unsigned).ok_or(Unavailable::NoSigningKey)?;
            let record = Record::new(&token, after(issue_date, self.settings.renew_interval));
            let pending_read = self.cache.begin_read(sequence, store.epoch);
            match self.create_group.create(&store, Node::Token(sequence), &record.encode()).await {
                Ok(()) => {
                    pending_read.fill(Stored::as_created(record));
                    return Ok(token);
                }
                Err(Failure::Conflict) => self.sequences.discard(),
                // A token that is not found is given up, never sent again: if the first write landed
                // after a second one and a cancellation, it would restore the token.
                Err(Failure::Unanswered(_)) => {
                    drop(store);
                    if self.resolve(&token).await.is_ok() {
                        return Ok(token);
                    }
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Err(Unavailable::Timeout.into())
    }

    pub async fn renew(&self, token: &Token) -> Result<i64, Error> {
        let Identifier { sequence, max_date, .. } = *token.identifier();
        let deadline = Instant::now() + self.settings.answer_timeout;
        let mut hold = Some(self.lock_token(sequence, "renew").await?);
        let mut stored = self.find(token).await?;
        let now = self.now();
        while Instant::now() < deadline {
            let date =
                rules::renewed_date(stored.value.renew_date, max_date, now, self.settings.renew_interval);
            let record = Record::new(token, date);
            let store = self.store()?;
            let pending_read = self.cache.begin_read(sequence, store.epoch);
            // Written even when the date is the same, as proof that the token still exists.
            let outcome = store.update(Node::Token(sequence), &record.encode(), stored.version).await;
            drop(store);
            stored = match outcome {
                Ok(stat) => {
                    pending_read.fill(Stored::new(record, &stat));
                    return Ok(date);
                }
                Err(Failure::Absent) => {
                    self.cache.evict(sequence);
                    return Err(Invalid::Unknown.into());
                }
                Err(Failure::Conflict) => self.confirm(token).await?,
                Err(Failure::Unanswered(_)) => {
                    drop(hold.take());
                    self.resolve(token).await?
                }
                Err(failure) => return Err(failure.into()),
            };
            if stored.value.renew_date >= date {
                return Ok(stored.value.renew_date);
            }
        }
        Err(Unavailable::Timeout.into())
    }

    /// For a token that is known to be stored.
    pub async fn cancel(&self, sequence: i32) -> Result<(), Error> {
        let hold = self.lock_token(sequence, "cancel").await?;
        match self.delete(sequence).await? {
            Ok(()) => return Ok(()),
            Err(Failure::Absent) => return Err(Invalid::Unknown.into()),
            Err(Failure::Unanswered(_)) => drop(hold),
            Err(failure) => return Err(failure.into()),
        }
        let _doubt = self.doubt();
        loop {
            tokio::time::sleep(RESOLVE_PAUSE).await;
            match self.delete(sequence).await {
                Ok(Ok(()) | Err(Failure::Absent)) => return Ok(()),
                Err(_) | Ok(Err(Failure::Unanswered(_))) => {}
                Ok(Err(failure)) => return Err(failure.into()),
            }
        }
    }

    /// The outer error means that nothing was sent. A token that may be gone leaves the cache.
    async fn delete(&self, sequence: i32) -> Result<Result<(), Failure>, Unavailable> {
        let outcome = self.store()?.delete(Node::Token(sequence), None).await;
        if !matches!(outcome, Err(Failure::Refused(_))) {
            self.note_removed(sequence);
        }
        Ok(outcome)
    }

    /// The token's record, from the cache if it is there.
    pub async fn find(&self, token: &Token) -> Result<Stored<Record>, Error> {
        match self.cache.watched(token.identifier().sequence) {
            Some(stored) if rules::check_is_stored(token, &stored.value).is_ok() => Ok(stored),
            _ => self.confirm(token).await,
        }
    }

    /// The token's record as ZooKeeper has it now.
    pub async fn confirm(&self, token: &Token) -> Result<Stored<Record>, Error> {
        let stored = self.look_up(token).await?.ok_or(Invalid::Unknown)?;
        rules::check_is_stored(token, &stored.value)?;
        Ok(stored)
    }

    /// Proves that a token is stored and was signed by a key that still exists.
    pub async fn check_is_genuine(&self, token: &Token) -> Result<(), Error> {
        let signed = self.keys.signed(token);
        if signed == Some(false) {
            return Err(Denied::WrongSignature.into());
        }
        // Before any read of a key, so that made-up key ids cost no more than made-up tokens.
        self.find(token).await?;
        if signed.is_some() {
            return Ok(());
        }
        match self.store()?.read(Node::Key(token.identifier().key_id), MasterKey::decode).await {
            Ok(key) if self.settings.algorithm.signed(&key.value, token) => Ok(()),
            Ok(_) => Err(Denied::WrongSignature.into()),
            // A key is stored before its tokens, so a server that had the token is not behind.
            Err(Failure::Absent | Failure::Corrupt) => Err(Invalid::UnknownKey.into()),
            Err(failure) => Err(failure.into()),
        }
    }

    /// Like [`Self::confirm`], for however long ZooKeeper takes to answer.
    async fn resolve(&self, token: &Token) -> Result<Stored<Record>, Error> {
        let _doubt = self.doubt();
        loop {
            match self.confirm(token).await {
                Err(Error::CannotTell(cause)) if cause != Unavailable::Refused => {
                    tokio::time::sleep(RESOLVE_PAUSE).await;
                }
                answer => return answer,
            }
        }
    }

    fn doubt(&self) -> InDoubtGuard<'_> {
        self.metrics.writes_in_doubt.inc();
        InDoubtGuard(&self.metrics.writes_in_doubt)
    }

    async fn lock_token(&self, sequence: i32, holder: &'static str) -> Result<TokenLock<'_>, Unavailable> {
        self.token_locks
            .acquire(sequence, holder, self.settings.answer_timeout)
            .await
            .ok_or(Unavailable::Busy)
    }
}
