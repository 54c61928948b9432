//! How long to wait between samples. Every dump pauses the JVM, so a healthy one has a budget.

use std::time::Duration;

const IDLE: Duration = Duration::from_secs(2);
const FAST: Duration = Duration::from_millis(500);
const SLOWEST: Duration = Duration::from_secs(30);
/// Wall time that pays for one unit of dump time: 0.4% in health, which leaves a margin under 0.5%.
const HEALTHY_RATIO: u32 = 250;
const TROUBLED_RATIO: u32 = 10;
/// However costly dumps are, a stall is followed this closely.
const SLOWEST_IN_TROUBLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    None,
    /// Contention seen once, as any busy JVM shows now and then.
    Glimpse,
    /// A hold that lasts, or slow requests at the front.
    Trouble,
}

#[derive(Default)]
pub struct Pace {
    /// Wall time that cheap samples left over, to be spent on a second look.
    saved: Duration,
}

impl Pace {
    /// The wait after a dump that took `cost`.
    pub fn after(&mut self, cost: Duration, concern: Concern) -> Duration {
        let wanted = match concern {
            Concern::None => IDLE,
            Concern::Glimpse => FAST,
            Concern::Trouble => return in_trouble(cost),
        };
        let price = cost.saturating_mul(HEALTHY_RATIO);
        let wait = price.saturating_sub(self.saved).clamp(wanted, SLOWEST);
        self.saved = (self.saved + wait).saturating_sub(price).min(SLOWEST);
        wait
    }
}

pub fn in_trouble(cost: Duration) -> Duration {
    cost.saturating_mul(TROUBLED_RATIO).clamp(FAST, SLOWEST_IN_TROUBLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_healthy_jvm_is_paused_under_half_a_percent_even_if_every_sample_shows_a_waiter() {
        for millis in [1, 5, 20, 50, 120] {
            for concern in [Concern::None, Concern::Glimpse] {
                let (mut pace, cost) = (Pace::default(), Duration::from_millis(millis));
                let waited: Duration = (0..100).map(|_| pace.after(cost, concern)).sum();
                assert!((cost * 100).div_duration_f64(waited) < 0.005, "{millis} ms, {concern:?}");
            }
        }
    }

    #[test]
    fn cheap_samples_pay_for_a_second_look_and_trouble_needs_no_budget() {
        let (mut pace, cheap) = (Pace::default(), Duration::from_millis(4));
        assert_eq!(pace.after(cheap, Concern::None), IDLE);
        assert_eq!(pace.after(cheap, Concern::Glimpse), FAST);
        assert_eq!(pace.after(Duration::from_millis(50), Concern::Trouble), FAST);
    }
}
