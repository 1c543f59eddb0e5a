//! What each job and GPU is owed, worked out from events alone and never from the spool.

use std::collections::BTreeMap;

use super::bench::{FACTORY, Settings};
use crate::gpu::Mode;

/// One run of a job.
#[derive(Default)]
pub struct Job {
    /// A requeued job has the id of its first run.
    pub id: usize,
    pub gpus: Vec<usize>,
    pub mode: Option<Mode>,
    pub watts: Option<u32>,
    pub is_running: bool,
    pub has_run: bool,
    /// For each of `gpus`: what it asked for, or else what the GPU had when idle.
    pub due: Vec<Settings>,
    pub steps: BTreeMap<u32, Option<Mode>>,
    /// The job may lack its due after a doubt, a step that was cut short, or an operator's change.
    pub is_disturbed: bool,
}

pub struct Oracle {
    pub shared: bool,
    pub idle_mode: Option<Mode>,
    /// What each GPU would have if gpumode had never run.
    pub natural: Vec<Settings>,
    pub pins: Vec<Option<Mode>>,
    pub jobs: Vec<Job>,
}

impl Job {
    fn due_on(&self, gpu: usize) -> Option<Settings> {
        let due = self.due[self.gpus.iter().position(|own| *own == gpu)?];
        let of_steps = self.steps.values().map(|mode| mode.unwrap_or(due.mode)).max();
        Some(Settings { mode: of_steps.unwrap_or(due.mode), ..due })
    }
}

impl Oracle {
    pub fn idle(&self, gpu: usize) -> Settings {
        let natural = self.natural[gpu];
        Settings { mode: self.pins[gpu].or(self.idle_mode).unwrap_or(natural.mode), ..natural }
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
        let Job { gpus, mode, watts, .. } = &self.jobs[job];
        let due = gpus.iter().map(|gpu| self.idle(*gpu)).map(|idle| Settings {
            mode: mode.unwrap_or(idle.mode),
            watts: watts.unwrap_or(idle.watts),
        });
        let due = due.collect();
        let job = &mut self.jobs[job];
        (job.due, job.is_running, job.has_run, job.is_disturbed) = (due, true, true, false);
        job.steps.clear();
    }

    pub fn reboot(&mut self) {
        self.jobs.iter_mut().for_each(|job| job.is_running = false);
        self.natural.fill(FACTORY);
        self.pins.fill(None);
    }

    /// After anything at all: each running job has its due, or on a shared GPU no less.
    pub fn assert_jobs_are_served(&self, now: &[Settings]) {
        for (gpu, has) in now.iter().enumerate() {
            let undisturbed = self.running_on(gpu).filter(|job| !job.is_disturbed);
            for due in undisturbed.filter_map(|job| job.due_on(gpu)) {
                let is_served =
                    *has == due || (self.shared && has.mode >= due.mode && has.watts >= due.watts);
                assert!(is_served, "GPU {gpu} has {has:?}, and its job is due {due:?}");
            }
        }
    }
}
