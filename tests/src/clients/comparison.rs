//! What makes two servers' rates comparable on a machine whose speed drifts.

use std::time::Duration;

use super::load_generator::Measured;
use crate::host::{process::compiler_time, progress};

/// A JVM is warm once it has spent less than this share of each round on compiling, for so many rounds in a row.
const WARM_COMPILING: f64 = 0.02;
const WARM_ROUNDS: usize = 3;
const MAX_WARM_UP_ROUNDS: usize = 100;
const MAX_SPREAD: f64 = 1.1;

/// Repeats `load`, which lasts `time`, until `jvms` have compiled what it needs.
pub fn warm_up(name: &str, jvms: &[u32], time: Duration, load: impl Fn() -> Measured) {
    let compiling = || jvms.iter().copied().map(compiler_time).sum::<Duration>();
    let mut warm_rounds = 0;
    for round in 0..MAX_WARM_UP_ROUNDS {
        let before = compiling();
        let measured = load();
        let is_warm = compiling().saturating_sub(before) < time.mul_f64(WARM_COMPILING);
        warm_rounds = if is_warm { warm_rounds + 1 } else { 0 };
        if warm_rounds == WARM_ROUNDS {
            return progress(&format!("warm after {round} rounds of {name}: {measured}"));
        }
    }
    panic!("a JVM is still compiling after {MAX_WARM_UP_ROUNDS} rounds of {name}");
}

/// The sides in the order 0, 1, 1, 0, so that a steady drift favours neither. Each has `turns` turns.
pub fn sides_in_turn(turns: u32) -> impl Iterator<Item = usize> {
    (0..turns * 2).map(|turn| usize::from(matches!(turn % 4, 1 | 2)))
}

/// A warning to print after the ratios of a benchmark's runs, or nothing if they agree.
pub fn disagreement(ratios: &[f64]) -> &'static str {
    let agree = ratios.iter().all(|one| ratios.iter().all(|other| one / other <= MAX_SPREAD));
    if agree { "" } else { ", which disagree: use a quieter machine" }
}
