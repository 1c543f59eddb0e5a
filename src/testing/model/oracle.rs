//! What each job and GPU is owed, worked out from events alone and never from the spool.

use std::collections::BTreeMap;

use super::bench::{FACTORY, Settings};
use crate::gpu::Mode;

/// What a queue's rules come to on the bench's cards.
#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub name: &'static str,
    pub ceiling: Option<u32>,
    default_watts: Option<u32>,
    default_mode: Option<Mode>,
}

pub const QUEUES: [Queue; 4] = [
    Queue { name: "plain", ceiling: None, default_watts: None, default_mode: None },
    Queue { name: "green", ceiling: Some(400), default_watts: None, default_mode: None },
    Queue { name: "half", ceiling: Some(350), default_watts: Some(500), default_mode: None },
    Queue {
        name: "usual",
        ceiling: None,
        default_watts: Some(500),
        default_mode: Some(Mode::Exclusive),
    },
];

/// One run of a job.
#[derive(Default)]
pub struct Job {
    /// A requeued job has the id of its first run.
    pub id: usize,
    pub gpus: Vec<usize>,
    pub mode: Option<Mode>,
    pub watts: Option<u32>,
    pub queue: Queue,
    pub is_running: bool,
    pub has_run: bool,
    /// For each of `gpus`: what it asked for, or else what the GPU had when idle.
    pub due: Vec<Settings>,
    pub steps: BTreeMap<u32, Option<Mode>>,
    /// The job may lack its due after a doubt, a step that was cut short, or an operator's change.
    pub is_disturbed: bool,
    /// The job started in doubt or under `observe`, so no ceiling applies to it.
    pub is_unbound: bool,
    /// The operator's ceiling that applies to the job, by GPU.
    pub power_pins: BTreeMap<usize, u32>,
    /// The lowest ceiling that the job may hold other jobs to, until its epilog succeeds.
    pub lowest_ceiling: Option<u32>,
}

pub struct Oracle {
    pub shared: bool,
    /// If not, no request and no default changes a GPU's mode.
    pub has_modes: bool,
    pub idle_mode: Option<Mode>,
    /// What each GPU would have if gpumode had never run.
    pub natural: Vec<Settings>,
    pub pins: Vec<Option<Mode>>,
    pub power_pins: Vec<Option<u32>>,
    /// The limit to which an administrator has lowered each GPU under a job.
    pub lowered: Vec<Option<u32>>,
    pub jobs: Vec<Job>,
}

impl Job {
    pub fn is_over_ceiling(&self) -> bool {
        self.watts.zip(self.queue.ceiling).is_some_and(|(watts, ceiling)| watts > ceiling)
    }

    /// Whether an AMD card refuses the job's cap, or rounds it.
    pub fn has_awkward_cap(&self) -> bool {
        self.watts.is_some_and(|watts| watts % 100 != 0)
    }

    /// Whether gpumode has a say in the limit of the job's GPUs.
    pub fn has_cap(&self) -> bool {
        self.watts.or(self.queue.ceiling).or(self.queue.default_watts).is_some()
    }

    pub fn may_be_held_to(&mut self, ceiling: Option<u32>) {
        self.lowest_ceiling = self.lowest_ceiling.into_iter().chain(ceiling).min();
    }

    fn ceilings_on(&self, gpu: usize) -> impl Iterator<Item = u32> {
        self.queue.ceiling.into_iter().chain(self.power_pins.get(&gpu).copied())
    }

    fn due_on(&self, gpu: usize) -> Option<Settings> {
        let due = self.due[self.gpus.iter().position(|own| *own == gpu)?];
        let of_steps = self.steps.values().map(|mode| mode.unwrap_or(due.mode)).max();
        Some(Settings { mode: of_steps.unwrap_or(due.mode), ..due })
    }
}

impl Oracle {
    pub fn idle(&self, gpu: usize) -> Settings {
        let natural = self.natural[gpu];
        let mode = self.pins[gpu].or(self.idle_mode).unwrap_or(natural.mode);
        let ceilings = self.power_pins[gpu].into_iter().chain(self.lowered[gpu]);
        Settings { mode, watts: ceilings.fold(natural.watts, u32::min), ..natural }
    }

    pub fn running_on(&self, gpu: usize) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(move |job| job.is_running && job.gpus.contains(&gpu))
    }

    /// The GPUs of every run of the same job.
    pub fn gpus_of_id(&self, job: usize) -> Vec<usize> {
        let runs = self.jobs.iter().filter(|run| run.id == self.jobs[job].id);
        runs.flat_map(|run| run.gpus.clone()).collect()
    }

    pub fn start(&mut self, job: usize) {
        let Job { gpus, mode, watts, queue, .. } = &self.jobs[job];
        let due = gpus.iter().map(|&gpu| {
            let natural = self.natural[gpu];
            Settings {
                mode: mode
                    .or(queue.default_mode)
                    .filter(|_| self.has_modes)
                    .unwrap_or(self.idle(gpu).mode),
                watts: watts
                    .unwrap_or(queue.default_watts.into_iter().fold(natural.watts, u32::min)),
                ..natural
            }
        });
        let due = due.collect();
        let pins = gpus.iter().filter_map(|&gpu| Some((gpu, self.power_pins[gpu]?))).collect();
        let job = &mut self.jobs[job];
        (job.due, job.is_running, job.has_run, job.is_disturbed) = (due, true, true, false);
        job.power_pins = pins;
        job.steps.clear();
    }

    pub fn reboot(&mut self) {
        self.jobs.iter_mut().for_each(|job| job.is_running = false);
        self.natural.fill(FACTORY);
        self.pins.fill(None);
        self.power_pins.fill(None);
        self.lowered.fill(None);
    }

    /// After anything at all: each running job has its due, or on a shared GPU no less. Only a
    /// ceiling takes anything from it.
    pub fn assert_jobs_are_served(&self, now: &[Settings]) {
        for (gpu, has) in now.iter().enumerate() {
            let undisturbed = Vec::from_iter(self.running_on(gpu).filter(|job| !job.is_disturbed));
            let neighbours = self.jobs.iter().filter(|job| job.gpus.contains(&gpu));
            let of_neighbours = neighbours.filter_map(|job| job.lowest_ceiling).min();
            for job in &undisturbed {
                let Some(due) = job.due_on(gpu) else { continue };
                let watts = job.ceilings_on(gpu).chain(self.lowered[gpu]).fold(due.watts, u32::min);
                let least = of_neighbours.into_iter().fold(watts, u32::min);
                let is_served = (has.mode, has.watts) == (due.mode, watts)
                    || (self.shared && has.mode >= due.mode && has.watts >= least);
                assert!(
                    is_served,
                    "GPU {gpu} has {has:?}, and its job is due {due:?} at {watts} W"
                );

                let has_default =
                    self.has_modes && job.mode.is_none() && job.queue.default_mode.is_some();
                if has_default && job.steps.is_empty() && undisturbed.len() > 1 {
                    assert_eq!(has.mode, Mode::Shared, "a default locks a job out of GPU {gpu}");
                }
            }
        }
    }

    /// After anything at all: no GPU with a running job is above a ceiling that applies to it, and
    /// no GPU is above the limit to which it was lowered.
    pub fn assert_ceilings_hold(&self, now: &[Settings]) {
        for (gpu, has) in now.iter().enumerate() {
            let bound = self.running_on(gpu).filter(|job| !job.is_unbound);
            for ceiling in bound.flat_map(|job| job.ceilings_on(gpu)).chain(self.lowered[gpu]) {
                assert!(has.watts <= ceiling, "GPU {gpu} has {has:?}, above {ceiling} W");
            }
        }
    }
}
