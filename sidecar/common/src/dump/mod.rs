//! HotSpot thread dumps: read them, find who holds which lock, follow holds over time, and say so.

mod activity;
mod chain;
mod contention;
mod evidence;
mod explain;
mod find;
mod known;
mod line;
mod parse;
mod sampler_state;
mod sentence;
mod text;
mod thread;
mod track;

pub use activity::Activity;
pub use contention::{Contention, Holder, Link, LockLabel, Mode};
pub use explain::{Explanation, Finding, explain};
pub use parse::{MAX_DUMPS, MAX_FRAMES, MAX_INPUT_BYTES, MAX_THREADS, parse};
pub use sampler_state::{FROZEN_LOCK, SamplerState};
pub use sentence::Sentence;
pub use text::{decode, printable};
pub use thread::Dump;
pub use track::{Finished, Tracker};
