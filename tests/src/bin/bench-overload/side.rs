//! One side of a comparison: a bare JVM or our pods, and the loads that both get.

use std::{
    thread::{self, sleep},
    time::Duration,
};

use kms_lab::{
    clients::{
        comparison::warm_up,
        concurrent::at_once,
        crowd::{self, Crowd},
        kms::Kms,
        load_generator::Measured,
    },
    host::process::cpu_time,
    kubernetes::pod::{FRONT, JVM, Pod},
    lab::unguarded::Unguarded,
    wait::{self, timed},
};

/// The lab's image leaves out the optimising compiler, and a slower JVM would hide the front's cost.
pub(crate) const FULL_SPEED: &str = "jvmOptions: ['-XX:TieredStopAtLevel=4']";
pub(crate) const PATIENT: Duration = Duration::from_secs(60);
pub(crate) const IMPATIENT: Duration = Duration::from_secs(2);
pub(crate) const RAMP: Duration = Duration::from_secs(6);
pub(crate) const RUN: Duration = Duration::from_secs(8);
/// Makes 3,300 clients wait several times longer than an impatient one will.
const KEYS_PER_REQUEST: usize = 100;
/// At a load of one.
pub(crate) const CLIENTS: u32 = 330;
pub(crate) const WARM_UP_ROUND: Duration = Duration::from_secs(3);

/// Clients that ask for data keys, shared evenly between a side's servers.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) clients: u32,
    pub(crate) pace: Duration,
    pub(crate) patience: Duration,
}

/// Keeps a JVM busy without a queue.
pub(crate) const SATURATING: Load = Load { clients: 32, pace: Duration::ZERO, patience: PATIENT };

impl Load {
    /// Asks for `times` as many requests as the `capacity` of a second.
    pub(crate) fn of(times: u32, capacity: f64, patience: Duration) -> Self {
        Self {
            clients: CLIENTS * times,
            pace: Duration::from_secs_f64(f64::from(CLIENTS) / capacity),
            patience,
        }
    }
}

/// What a side did in `RUN`.
pub(crate) struct Turn {
    pub(crate) per_second: f64,
    pub(crate) jvm_time: Duration,
    pub(crate) front_time: Duration,
}

pub(crate) struct Side<'a> {
    pub(crate) servers: Vec<&'a Kms>,
    pub(crate) decrypt: String,
    generate: String,
    jvms: Vec<u32>,
    fronts: Vec<u32>,
}

impl<'a> Side<'a> {
    pub(crate) fn bare(server: &'a Unguarded) -> Self {
        Self::warm(vec![&server.kms], vec![server.pid()], Vec::new())
    }

    pub(crate) fn ours(pods: &'a [Pod]) -> Self {
        let processes = |container| pods.iter().map(|pod| pod.pid(container)).collect();
        Self::warm(pods.iter().map(|pod| &pod.kms).collect(), processes(JVM), processes(FRONT))
    }

    fn warm(servers: Vec<&'a Kms>, jvms: Vec<u32>, fronts: Vec<u32>) -> Self {
        let decrypt = crowd::decrypt(&servers[0].seed("load"));
        let side =
            Self { servers, decrypt, generate: crowd::generate("load", KEYS_PER_REQUEST), jvms, fronts };
        for (kms, &jvm) in side.servers.iter().zip(&side.jvms) {
            let crowd = side.crowd(kms, SATURATING);
            warm_up("data keys", &[jvm], WARM_UP_ROUND, || crowd.run(Duration::ZERO, WARM_UP_ROUND));
        }
        side
    }

    pub(crate) fn crowd(&self, kms: &Kms, Load { clients, pace, patience }: Load) -> Crowd<'_> {
        Crowd {
            server: kms.address.parse().expect("an address"),
            request: &self.generate,
            clients,
            pace,
            patience,
        }
    }

    pub(crate) fn take_turn(&self, load: Load) -> Turn {
        let share =
            Load { clients: load.clients / u32::try_from(self.servers.len()).expect("a few"), ..load };
        let used =
            || [&self.jvms, &self.fronts].map(|pids| pids.iter().copied().map(cpu_time).sum::<Duration>());
        let turn = thread::scope(|scope| {
            let crowds = scope.spawn(|| at_once(&self.servers, |kms| self.crowd(kms, share).run(RAMP, RUN)));
            sleep(RAMP);
            let before = used();
            sleep(RUN);
            let after = used();
            let [jvm_time, front_time] = [0, 1].map(|kind| after[kind].saturating_sub(before[kind]));
            let measured: Vec<Measured> = crowds.join().expect("it finishes");
            Turn { per_second: measured.iter().map(|crowd| crowd.per_second).sum(), jvm_time, front_time }
        });
        self.wait_idle();
        turn
    }

    /// So that the work that is left takes nothing from the next turn.
    pub(crate) fn wait_idle(&self) {
        for kms in &self.servers {
            let is_quick = |_| matches!(timed(|| kms.login()), (Ok(_), took) if took.as_millis() < 20);
            wait::until("the server is idle", || (0..20).all(is_quick));
        }
    }
}
