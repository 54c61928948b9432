//! One request's search for a replica that will serve it. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::state::{Fitness, State, Work};

/// A read that has had no answer for this long may go to a second replica too.
pub(in crate::front) const SLOW_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::front) enum Replica {
    Here,
    /// By the number that its front drew when it started.
    Peer(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::front) struct Attempt {
    pub replica: Replica,
    /// The replica declines if it is less fit than this by now.
    pub expected: Fitness,
    /// Whether another replica is still at work on the request.
    pub is_duplicate: bool,
    /// Whether another replica could be asked instead.
    pub has_alternative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Running {
        since: Duration,
    },
    Declined(Fitness),
    Failed,
    /// Its JVM may have seen the request's Kerberos ticket, and would take it for a replay.
    SawTicket,
}

impl Progress {
    fn may_be_repeated(self, has_ticket: bool) -> bool {
        match self {
            Self::Running { .. } => false,
            Self::Declined(_) | Self::Failed => true,
            Self::SawTicket => !has_ticket,
        }
    }
}

pub(in crate::front) struct Search {
    work: Work,
    /// Spreads requests over peers that are equally fit.
    spread: u64,
    asked: BTreeMap<Replica, Progress>,
    /// Those that have had another chance in this round.
    forgiven: BTreeSet<Replica>,
}

impl Search {
    pub fn new(work: Work, spread: u64) -> Self {
        Self { work, spread, asked: BTreeMap::new(), forgiven: BTreeSet::new() }
    }

    /// Whom to ask now, if anyone. This replica wins a tie, and is asked last even if it is unable, since
    /// its refusal names the cause.
    pub fn next(&self, states: &[(Replica, State)], now: Duration) -> Option<Attempt> {
        let candidates = || states.iter().filter_map(|&(replica, state)| self.candidate(replica, state));
        let (expected, _, replica) = candidates().min()?;
        let mut is_duplicate = false;
        for (&asked, &progress) in &self.asked {
            let Progress::Running { since } = progress else { continue };
            let state = states.iter().find(|(replica, _)| *replica == asked);
            let running = state.map_or(Fitness::Unable, |(_, state)| state.fitness(self.work));
            // A cache that is behind may lack the key or the token, which a replica that is less fit may have.
            let may_be_behind = matches!(running, Fitness::OutOfStep | Fitness::InDoubt);
            let may_do_better = expected < running || may_be_behind && expected <= Fitness::Busy;
            if !self.work.is_read() || now < since + SLOW_AFTER || !may_do_better {
                return None;
            }
            is_duplicate = true;
        }
        let has_alternative =
            candidates().any(|(fitness, _, other)| other != replica && fitness < Fitness::Busy);
        Some(Attempt { replica, expected, is_duplicate, has_alternative })
    }

    fn candidate(&self, replica: Replica, state: State) -> Option<(Fitness, u64, Replica)> {
        let at_best = match self.asked.get(&replica) {
            None => Fitness::Fit,
            Some(&Progress::Declined(fitness)) => fitness,
            Some(_) => return None,
        };
        match replica {
            Replica::Here => Some((state.fitness(self.work).max(at_best), 0, replica)),
            Replica::Peer(id) => {
                let fitness = state.fitness_as_peer(self.work).max(at_best);
                (fitness < Fitness::Unable).then_some((fitness, (id ^ self.spread).max(1), replica))
            }
        }
    }

    pub fn began(&mut self, replica: Replica, now: Duration) {
        self.asked.insert(replica, Progress::Running { since: now });
    }

    /// It may be asked again, when nobody fitter is left.
    pub fn declined(&mut self, attempt: Attempt, fitness: Fitness) {
        let progress =
            if fitness > attempt.expected { Progress::Declined(fitness) } else { Progress::Failed };
        self.asked.insert(attempt.replica, progress);
    }

    pub fn failed(&mut self, replica: Replica, saw_ticket: bool) {
        self.asked.insert(replica, if saw_ticket { Progress::SawTicket } else { Progress::Failed });
    }

    /// Lets a read ask again those that have answered, since the attempt that still runs may never end. Second
    /// chances alone earn no more of them, or two replicas that fail slowly would keep a round going for ever.
    pub fn forgive(&mut self, has_ticket: bool) {
        let is_first_try = |(replica, progress): (&Replica, &Progress)| {
            matches!(progress, Progress::Running { .. }) && !self.forgiven.contains(replica)
        };
        if self.work.is_read() && self.asked.iter().any(is_first_try) {
            let answered = self.asked.extract_if(.., |_, progress| progress.may_be_repeated(has_ticket));
            self.forgiven.extend(answered.map(|(replica, _)| replica));
        }
    }

    /// Begins another round, once no attempt is left.
    pub fn start_over(&mut self, has_ticket: bool) {
        self.asked.retain(|_, progress| !progress.may_be_repeated(has_ticket));
        self.forgiven.clear();
    }

    /// When the latest attempt will count as slow, unless it does already.
    pub fn slow_at(&self, now: Duration) -> Option<Duration> {
        let slow_at = |progress: &Progress| match *progress {
            Progress::Running { since } => Some(since + SLOW_AFTER),
            _ => None,
        };
        self.asked.values().filter_map(slow_at).max().filter(|&then| then > now)
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::state::{
            Jvm, Room, Store,
            tests::{DECRYPT, ROLL, WELL},
        },
        *,
    };

    const A: Replica = Replica::Peer(1);
    const B: Replica = Replica::Peer(2);
    const DOWN: State = State { jvm: Jvm::Unable, ..WELL };
    const QUIET: State = State { jvm: Jvm::Quiet, ..WELL };
    const CUT_OFF: State = State { keys: Store::CutOff, ..WELL };
    const FULL: State = State { room: Room::Full, ..WELL };

    fn next(search: &Search, [here, a, b]: [State; 3], now: Duration) -> Option<Replica> {
        search.next(&[(Replica::Here, here), (A, a), (B, b)], now).map(|attempt| attempt.replica)
    }

    /// Whom a request asks if each one fails it.
    fn order(work: Work, states: [State; 3]) -> Vec<Replica> {
        let mut search = Search::new(work, 0);
        std::iter::from_fn(|| next(&search, states, Duration::ZERO).inspect(|&one| search.failed(one, false)))
            .collect()
    }

    #[test]
    fn the_fittest_goes_first_and_this_replica_wins_a_tie() {
        assert_eq!(order(DECRYPT, [WELL; 3]), [Replica::Here, A, B]);
        assert_eq!(order(DECRYPT, [CUT_OFF, DOWN, WELL]), [B, Replica::Here]);
        assert_eq!(order(DECRYPT, [DOWN, CUT_OFF, WELL]), [B, A, Replica::Here]);
        assert_eq!(order(ROLL, [DOWN, CUT_OFF, WELL]), [B, Replica::Here]);
    }

    #[test]
    fn a_full_peer_gets_only_what_cannot_be_served_here() {
        assert_eq!(order(DECRYPT, [FULL, WELL, WELL])[0], Replica::Here);
        assert_eq!(order(DECRYPT, [QUIET, FULL, FULL])[0], Replica::Here);
        assert_eq!(order(DECRYPT, [DOWN, FULL, FULL])[0], A);
    }

    #[test]
    fn only_a_slow_read_on_a_troubled_replica_is_duplicated() {
        let duplicate = |work, states, now| {
            let mut search = Search::new(work, 0);
            search.began(Replica::Here, Duration::ZERO);
            next(&search, states, now)
        };
        assert_eq!(duplicate(DECRYPT, [QUIET, WELL, WELL], SLOW_AFTER), Some(A));
        assert_eq!(duplicate(DECRYPT, [CUT_OFF; 3], SLOW_AFTER), Some(A));
        let reloading = State { jvm: Jvm::Reloading, ..WELL };
        assert_eq!(duplicate(DECRYPT, [CUT_OFF, reloading, DOWN], SLOW_AFTER), Some(A));
        let doubted = State { jvm: Jvm::InDoubt, ..CUT_OFF };
        assert_eq!(duplicate(DECRYPT, [doubted, doubted, DOWN], SLOW_AFTER), Some(A));
        assert_eq!(duplicate(DECRYPT, [CUT_OFF, FULL, FULL], SLOW_AFTER), None);
        assert_eq!(duplicate(DECRYPT, [QUIET, WELL, WELL], SLOW_AFTER / 2), None);
        assert_eq!(duplicate(ROLL, [DOWN, WELL, WELL], SLOW_AFTER), None);
        for states in [[FULL, WELL, WELL], [QUIET; 3], [QUIET, FULL, FULL]] {
            assert_eq!(duplicate(DECRYPT, states, SLOW_AFTER), None, "{states:?}");
        }
    }

    #[test]
    fn a_replica_that_declines_is_asked_again_only_as_what_it_is() {
        let (mut search, states) = (Search::new(DECRYPT, 0), [(Replica::Here, DOWN), (A, WELL)]);
        let mut asked = Vec::new();
        while let Some(attempt) = search.next(&states, Duration::ZERO) {
            asked.push((attempt.replica, attempt.expected));
            search.declined(attempt, Fitness::Busy);
        }
        assert_eq!(asked, [(A, Fitness::Fit), (A, Fitness::Busy), (Replica::Here, Fitness::Unable)]);
    }

    #[test]
    fn a_failed_duplicate_can_be_sent_again_while_the_first_attempt_hangs() {
        let (mut search, states) = (Search::new(DECRYPT, 0), [QUIET, WELL, DOWN]);
        search.began(Replica::Here, Duration::ZERO);
        search.failed(A, false);
        assert_eq!(next(&search, states, SLOW_AFTER), None);
        search.forgive(false);
        assert_eq!(next(&search, states, SLOW_AFTER), Some(A));
        search.failed(A, false);
        assert_eq!(next(&search, states, SLOW_AFTER), None, "the first attempt is not repeated");
    }

    #[test]
    fn a_peer_that_was_full_for_a_moment_gets_a_second_chance_at_a_read_only() {
        let second_chance = |work| {
            let (mut search, states) = (Search::new(work, 0), [(Replica::Here, QUIET), (A, WELL)]);
            search.declined(search.next(&states, Duration::ZERO).unwrap(), Fitness::Full);
            search.began(Replica::Here, Duration::ZERO);
            search.forgive(false);
            search.failed(Replica::Here, false);
            search.next(&states, SLOW_AFTER).unwrap().expected
        };
        assert_eq!([DECRYPT, ROLL].map(second_chance), [Fitness::Fit, Fitness::Full]);
    }

    #[test]
    fn two_replicas_that_fail_slowly_do_not_take_turns_for_ever() {
        let (mut search, states) = (Search::new(DECRYPT, 0), [CUT_OFF, CUT_OFF, DOWN]);
        let (mut running, mut now, mut asked) = (Replica::Here, SLOW_AFTER, Vec::new());
        search.began(running, Duration::ZERO);
        while let Some(duplicate) = next(&search, states, now).filter(|_| asked.len() < 10) {
            asked.push(duplicate);
            search.began(duplicate, now);
            search.failed(std::mem::replace(&mut running, duplicate), false);
            search.forgive(false);
            now += SLOW_AFTER;
        }
        assert_eq!(asked, [A, Replica::Here]);
    }

    #[test]
    fn no_replica_is_shown_one_ticket_twice() {
        let mut search = Search::new(DECRYPT, 0);
        search.failed(Replica::Here, true);
        search.failed(A, false);
        search.start_over(true);
        assert_eq!(next(&search, [WELL; 3], Duration::ZERO), Some(A));
        search.start_over(false);
        assert_eq!(next(&search, [WELL; 3], Duration::ZERO), Some(Replica::Here));
    }
}
