//! The parts of `bench-relay`. Each prints a Markdown table.

pub mod cost;
pub mod faults;

const HAPROXY: &str = "127.0.0.1:7000";

fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
