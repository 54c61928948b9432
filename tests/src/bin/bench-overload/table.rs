//! The bare JVM's successes and ours under one load, as a row of a table.

use std::time::Duration;

use kms_lab::clients::comparison::sides_in_turn;

use crate::side::{Load, PATIENT, RUN, Side, Turn};

/// Of each side. A patient load's target is close to the machine's drift, so it gets more.
const PATIENT_TURNS: u32 = 6;
const IMPATIENT_TURNS: u32 = 2;

pub(crate) fn print_header() {
    println!(
        "| Successes a second | Bare | Ours | Ratio (of each four turns) | CPU for each: bare JVM, our JVM, front |"
    );
    println!("|---|---|---|---|---|");
}

/// Returns the bare JVM's rate. `sides` has it first.
pub(crate) fn print_row(name: &str, sides: &[Side; 2], load: Load) -> f64 {
    let mut turns = [Vec::new(), Vec::new()];
    for side in sides_in_turn(if load.patience == PATIENT { PATIENT_TURNS } else { IMPATIENT_TURNS }) {
        turns[side].push(sides[side].take_turn(load));
    }
    let [bare, ours] = &turns;
    let ratios: Vec<_> =
        bare.chunks(2).zip(ours.chunks(2)).map(|(bare, ours)| rate(ours) / rate(bare)).collect();
    println!(
        "| {name} | {:.0} | {:.0} | {:.2} {ratios:.2?} | {:.2} ms, {:.2} ms, {:.2} ms |",
        rate(bare),
        rate(ours),
        rate(ours) / rate(bare),
        millis_each(bare, |turn| turn.jvm_time),
        millis_each(ours, |turn| turn.jvm_time),
        millis_each(ours, |turn| turn.front_time),
    );
    rate(bare)
}

fn rate(turns: &[Turn]) -> f64 {
    turns.iter().map(|turn| turn.per_second).sum::<f64>()
        / f64::from(u32::try_from(turns.len()).expect("a few"))
}

fn millis_each(turns: &[Turn], time: fn(&Turn) -> Duration) -> f64 {
    let successes: f64 = turns.iter().map(|turn| turn.per_second * RUN.as_secs_f64()).sum();
    turns.iter().map(time).sum::<Duration>().as_secs_f64() * 1000.0 / successes
}
