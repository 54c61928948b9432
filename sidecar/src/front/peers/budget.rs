//! Bounds how often something is done, after a burst. Pure.

use std::time::Duration;

pub(super) struct Budget {
    burst: u32,
    /// How long it takes to earn one more.
    cost: Duration,
    /// When all that has been spent will have been earned again.
    full_at: Duration,
}

impl Budget {
    /// Keeps a shared overload from being multiplied. The burst covers all that a JVM has in hand as it freezes.
    pub const DUPLICATES: Self =
        Self { burst: 512, cost: Duration::from_millis(20), full_at: Duration::ZERO };
    pub const WARNINGS: Self = Self { burst: 3, cost: Duration::from_secs(10), full_at: Duration::ZERO };

    pub fn spend(&mut self, now: Duration) -> bool {
        let full_at = self.full_at.max(now) + self.cost;
        let is_covered = full_at <= now + self.cost * self.burst;
        if is_covered {
            self.full_at = full_at;
        }
        is_covered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_covered_and_then_fifty_a_second() {
        let mut budget = Budget::DUPLICATES;
        let mut spend_all =
            |seconds| (0..1000).filter(|_| budget.spend(Duration::from_secs(seconds))).count();
        assert_eq!([1, 2, 100].map(&mut spend_all), [512, 50, 512]);
    }
}
