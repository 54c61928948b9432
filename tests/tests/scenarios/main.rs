//! Scenarios on one shared node, one at a time. `make scenarios ONLY=name` runs some of them.

mod firewall;
mod keys;
mod lifecycle;
mod locks;
mod tls;

use std::sync::OnceLock;

use kms_lab::{Lab, progress, sandbox, wait::timed};
use libtest_mimic::{Arguments, Trial};

static LAB: OnceLock<Lab> = OnceLock::new();

type Scenario = (&'static str, fn(&Lab));

/// Lists a module's scenarios under their own names.
#[macro_export]
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        pub const ALL: &[$crate::Scenario] = &[$((concat!(module_path!(), "::", stringify!($name)), $name)),*];
    };
}

fn main() {
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    if !arguments.list {
        sandbox::enter();
        LAB.get_or_init(Lab::start);
    }
    let trial = |&(name, scenario): &Scenario| {
        Trial::test(name.trim_start_matches("scenarios::"), move || {
            let lab = LAB.get().expect("the lab is up");
            lab.heal();
            let ((), took) = timed(|| scenario(lab));
            progress(&format!("took {took:.0?}"));
            Ok(())
        })
    };
    let all = [
        lifecycle::ALL,
        firewall::ALL,
        keys::races::ALL,
        keys::faults::ALL,
        keys::following::ALL,
        keys::database::ALL,
        locks::ALL,
        tls::ALL,
    ]
    .concat();
    // Several names may be given, with commas between them.
    let wanted = arguments.filter.clone().unwrap_or_default();
    let chosen = all.iter().filter(|(name, _)| wanted.split(',').any(|part| name.contains(part)));
    libtest_mimic::run(&Arguments { filter: None, ..arguments }, chosen.map(trial).collect()).exit();
}
