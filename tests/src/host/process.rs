//! Signals to the lab's processes, and what they use.

use std::time::Duration;

use nix::{
    sys::signal::{Signal, kill},
    time::ClockId,
    unistd::Pid,
};
use procfs::{
    ProcResult,
    process::{Process, Schedstat, Status, Task},
};

/// The user for servers that refuse to run as root.
pub const NOBODY: u32 = 65_534;

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).expect("one of the lab's processes");
}

/// The lowest id that matches. The sandbox's `/proc` shows only the lab's own processes.
pub fn find(matches: impl Fn(&Process) -> ProcResult<bool>) -> Option<u32> {
    let all = procfs::process::all_processes().expect("/proc").flatten();
    all.filter(|process| matches(process).unwrap_or(false)).map(|process| process.pid.cast_unsigned()).min()
}

/// Of all its threads, those that have ended too.
#[track_caller]
pub fn cpu_time(pid: u32) -> Duration {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed()));
    clock.and_then(ClockId::now).expect("it runs").into()
}

/// Of a JVM's just-in-time compilers.
#[track_caller]
pub fn compiler_time(pid: u32) -> Duration {
    sum_over_threads(pid, " Compiler", |times| times.sum_exec_runtime)
}

/// How long its threads have been ready to run, and waiting for a core.
#[track_caller]
pub fn queued_time(pid: u32) -> Duration {
    sum_over_threads(pid, "", |times| times.run_delay)
}

#[track_caller]
fn sum_over_threads(pid: u32, name_part: &str, nanoseconds: fn(Schedstat) -> u64) -> Duration {
    let threads = Process::new(pid.cast_signed()).and_then(|process| process.tasks()).expect("it runs");
    let is_named =
        |thread: &Task| name_part.is_empty() || thread.stat().is_ok_and(|stat| stat.comm.contains(name_part));
    let times = threads.flatten().filter(is_named).filter_map(|thread| thread.schedstat().ok());
    Duration::from_nanos(times.map(nanoseconds).sum())
}

#[track_caller]
pub fn resident_bytes(pid: u32) -> f64 {
    bytes(status(pid).vmrss)
}

#[track_caller]
pub fn peak_resident_bytes(pid: u32) -> f64 {
    bytes(status(pid).vmhwm)
}

#[track_caller]
fn status(pid: u32) -> Status {
    Process::new(pid.cast_signed()).and_then(|process| process.status()).expect("it runs")
}

fn bytes(kibibytes: Option<u64>) -> f64 {
    f64::from(u32::try_from(kibibytes.expect("a live process")).expect("under 4 TiB")) * 1024.0
}
