//! How long a request that no replica can serve is held. Pure.

use std::time::Duration;

use super::state::{Jvm, State, Store, Work};

/// Long enough for a JVM to restart. After it, long holds would only multiply the wait by a client's retries.
const LONGEST_HELD: Duration = Duration::from_secs(20);
/// However long the outage has been, it may just have ended, and a replica needs this long to connect again.
const SHORTEST_HELD: Duration = Duration::from_secs(2);

/// Since when no replica has had each thing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outages {
    jvm: Option<Duration>,
    keys: Option<Duration>,
    tokens: Option<Duration>,
    /// How many replicas have a JVM, and when one was last lost.
    able: usize,
    replica_lost: Option<Duration>,
}

impl Outages {
    pub fn observe(&mut self, states: &[State], now: Duration) {
        let update = |since: &mut Option<Duration>, has_it: fn(&State) -> bool| {
            *since = if states.iter().any(has_it) { None } else { since.or(Some(now)) };
        };
        update(&mut self.jvm, |state| state.jvm != Jvm::Unable);
        update(&mut self.keys, |state| state.keys != Store::CutOff);
        update(&mut self.tokens, |state| state.tokens != Store::CutOff);
        let able = states.iter().filter(|state| state.jvm != Jvm::Unable).count();
        if able < std::mem::replace(&mut self.able, able) {
            self.replica_lost = Some(now);
        }
    }

    /// A JVM's outage counts by itself, so that it is waited out even during a store's long one. For a read
    /// so does the loss of any replica, whose cache may be the only one with the key or the token.
    pub fn hold_until(&self, work: Work, arrived: Duration) -> Duration {
        let stores = [self.keys.filter(|_| work.uses_keys()), self.tokens.filter(|_| work.uses_tokens())];
        let of_store = stores.into_iter().flatten().max();
        let of_cache = of_store.and(self.replica_lost).filter(|_| work.is_read());
        let began = self.jvm.filter(|_| work.needs_jvm()).or(of_store.max(of_cache));
        let began = began.map_or(arrived, |began| began.min(arrived));
        (began + LONGEST_HELD).max(arrived + SHORTEST_HELD)
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::state::tests::{DECRYPT, WELL},
        *,
    };

    #[test]
    fn a_request_is_held_until_its_outage_has_lasted_twenty_seconds_and_then_for_two() {
        let (mut outages, at) = (Outages::default(), Duration::from_secs);
        let cut_off = State { keys: Store::CutOff, ..WELL };
        let mut observe = |states: &[State], now| {
            outages.observe(states, at(now));
            outages.hold_until(DECRYPT, at(now)).as_secs()
        };
        assert_eq!(observe(&[cut_off, WELL], 1), 21);
        assert_eq!(observe(&[cut_off, cut_off], 2), 22);
        assert_eq!(observe(&[cut_off, cut_off], 100), 102);
        assert_eq!(observe(&[State { jvm: Jvm::Unable, ..cut_off }], 200), 220);
        assert_eq!(observe(&[State { jvm: Jvm::Unable, ..WELL }], 210), 220);
        assert_eq!(observe(&[WELL], 300), 320);
    }

    #[test]
    fn a_replica_that_is_lost_during_a_long_outage_is_waited_for_by_reads() {
        let (mut outages, at) = (Outages::default(), Duration::from_secs);
        let cut_off = State { keys: Store::CutOff, tokens: Store::CutOff, ..WELL };
        let mut observe = |states: &[State], now| {
            outages.observe(states, at(now));
            [DECRYPT, Work::TokenOperation { needs_jvm: true }]
                .map(|work| outages.hold_until(work, at(now)).as_secs())
        };
        assert_eq!(observe(&[cut_off; 3], 0), [20, 20]);
        assert_eq!(observe(&[cut_off; 2], 100), [120, 102]);
        assert_eq!(observe(&[cut_off; 2], 150), [152, 152]);
        assert_eq!(observe(&[cut_off, State { jvm: Jvm::Unable, ..cut_off }], 200), [220, 202]);
        assert_eq!(observe(&[WELL; 2], 201), [221, 221]);
    }
}
