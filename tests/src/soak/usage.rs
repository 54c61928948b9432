//! Restarts, and the memory and descriptors of our own processes.

use std::{collections::BTreeMap, time::Duration};

use super::pods::{OPERATOR, PodSnapshot};
use crate::kubernetes::pod::{FRONT, SIDECAR};

pub const INTERVAL: Duration = Duration::from_secs(5);
/// Two minutes. A shorter life is mostly warm-up.
const FEWEST_SAMPLES: usize = 24;
const MEMORY_SLACK_KIB: usize = 2048;
/// A front has two for each client that it serves, and the load moves between replicas.
const DESCRIPTOR_SLACK: usize = 16;
/// An operator starts its watches only once it leads, so its time before that is judged apart.
const STANDBY: &str = "kms-operator (standby)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Anonymous and resident, so not the program's own pages.
    pub memory_kib: usize,
    pub descriptors: usize,
}

#[derive(Default)]
pub struct Usage {
    /// By program and process id.
    processes: BTreeMap<(&'static str, u32), Vec<Sample>>,
    /// By instance and pod, and then by container.
    restarts: BTreeMap<(String, String), BTreeMap<String, usize>>,
}

/// One process, by the medians of the second and the last quarter of its life.
#[derive(Debug)]
pub struct Trend {
    pub program: &'static str,
    pub samples: usize,
    pub early: Sample,
    pub late: Sample,
}

impl Usage {
    pub fn record(&mut self, pods: &[PodSnapshot], leading_operator: &str) {
        for pod in pods {
            let operator = if pod.name == leading_operator { OPERATOR } else { STANDBY };
            let restarts = pod.containers.iter().map(|one| (one.name(), one.restarts())).collect();
            self.restarts.insert((pod.instance.clone(), pod.name.clone()), restarts);
            for container in &pod.containers {
                let ours = [SIDECAR, FRONT].into_iter().find(|name| *name == container.name());
                if let Some(program) = ours.or((pod.instance == OPERATOR).then_some(operator))
                    && let Some(pid) = container.pid()
                    && let Some(sample) = measure(pid)
                {
                    self.processes.entry((program, pid)).or_default().push(sample);
                }
            }
        }
    }

    /// How many pods an instance has had, and each restart of a container, as its Event begins.
    pub fn pods_and_restarts(&self, instance: &str) -> (usize, Vec<String>) {
        let (mut pods, mut restarts) = (0, Vec::new());
        for ((_, pod), containers) in self.restarts.iter().filter(|((owner, _), _)| owner == instance) {
            pods += 1;
            for (container, &count) in containers {
                restarts
                    .extend((1..=count).map(|number| format!("restart {number} of {container} in {pod} ")));
            }
        }
        (pods, restarts)
    }

    pub fn trends(&self) -> Vec<Trend> {
        self.processes.iter().filter_map(|(&(program, _), samples)| Trend::of(program, samples)).collect()
    }
}

fn measure(pid: u32) -> Option<Sample> {
    let process = procfs::process::Process::new(pid.cast_signed()).ok()?;
    Some(Sample {
        memory_kib: process.status().ok()?.rssanon?.try_into().ok()?,
        descriptors: process.fd_count().ok()?,
    })
}

impl Trend {
    fn of(program: &'static str, samples: &[Sample]) -> Option<Self> {
        let quarter = |number: usize| {
            let median = |field: fn(&Sample) -> usize| {
                let part = &samples[samples.len() * number / 4..samples.len() * (number + 1) / 4];
                let mut values: Vec<_> = part.iter().map(field).collect();
                *values.select_nth_unstable(part.len() / 2).1
            };
            Sample { memory_kib: median(|one| one.memory_kib), descriptors: median(|one| one.descriptors) }
        };
        (samples.len() >= FEWEST_SAMPLES).then(|| Self {
            program,
            samples: samples.len(),
            early: quarter(1),
            late: quarter(3),
        })
    }

    pub fn is_flat(&self) -> bool {
        self.late.memory_kib <= self.early.memory_kib + MEMORY_SLACK_KIB
            && self.late.descriptors <= self.early.descriptors + DESCRIPTOR_SLACK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_not_flat_but_warm_up_and_a_spike_are() {
        let is_flat = |sample: fn(usize) -> (usize, usize)| {
            let samples =
                (0..240).map(sample).map(|(memory_kib, descriptors)| Sample { memory_kib, descriptors });
            Trend::of(FRONT, &samples.collect::<Vec<_>>()).unwrap().is_flat()
        };
        assert!(is_flat(|n| (n.min(30) * 500, if n == 230 { 900 } else { 20 })));
        assert!(!is_flat(|n| (4000 + n * 20, 20)));
        assert!(!is_flat(|n| (4000, 20 + n / 5)));
    }
}
