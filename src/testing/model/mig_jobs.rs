//! Jobs on the instances of the node's MIG card. They change no GPU, and are owed a file on the spool
//! while they run, and their time in the history.

use super::adapter::ModelAdapter;
use super::bench::{INSTANCES, instance_uuid};
use super::life::{Life, described};
use crate::commands::hook::{epilog, prolog};
use crate::gpu::GpuRef;
use crate::job::{JobId, Outcome};

/// The ids of the jobs on whole GPUs are all below this one.
const FIRST_ID: usize = 1_000_000;

pub struct MigJob {
    instance: usize,
    has_typo: bool,
    pub is_running: bool,
    /// The job's prolog knew its instance, and let it run.
    is_owed_file: bool,
    /// That prolog could open the instance's card too.
    is_owed_time: bool,
}

impl Life {
    /// Starts a job on an instance, or ends the job that has it, or runs a late or repeated hook.
    pub fn use_instance(&mut self) {
        let instance = self.rng.usize(..INSTANCES);
        let is_on_it = |job: &MigJob| job.is_running && job.instance == instance;
        match (self.mig_jobs.iter().position(is_on_it), self.rng.u8(..4)) {
            (_, 0) if !self.mig_jobs.is_empty() => {
                let job =
                    self.rng.usize(self.mig_jobs.len().saturating_sub(6)..self.mig_jobs.len());
                match self.mig_jobs[job].is_running || self.rng.bool() {
                    true => drop(self.mig_prolog(job)),
                    false => self.mig_epilog(job),
                }
            }
            (Some(job), chance) => {
                self.mig_jobs[job].is_running = false;
                if chance > 1 {
                    self.mig_epilog(job);
                }
                self.mig_jobs[job].is_owed_time = false;
            }
            (None, _) => self.submit_to(instance),
        }
    }

    fn submit_to(&mut self, instance: usize) {
        let (job, has_typo) = (self.mig_jobs.len(), self.rng.u8(..5) == 0);
        self.mig_jobs.push(MigJob {
            instance,
            has_typo,
            is_running: true,
            is_owed_file: false,
            is_owed_time: false,
        });
        let ended = self.mig_prolog(job);
        assert_eq!(ended.unobserved, if has_typo { Outcome::Refused } else { Outcome::Done });
        let own = &mut self.mig_jobs[job];
        own.is_running = ended.effect == Outcome::Done;
        own.is_owed_file = own.is_running && !self.files.leaves_doubt();
        own.is_owed_time = own.is_owed_file && ended.was_smooth;
        assert_eq!(self.has_file(job), self.mig_jobs[job].is_owed_file);
    }

    fn mig_prolog(&mut self, job: usize) -> super::runs::Ended {
        let adapter = self.mig_adapter(job);
        self.files.after_prolog();
        self.run_hook(format!("MIG prolog {job}"), &[], &adapter, prolog::run)
    }

    fn mig_epilog(&mut self, job: usize) {
        let adapter = self.mig_adapter(job);
        let ended = self.run_hook(format!("MIG epilog {job}"), &[], &adapter, epilog::run);
        assert!(!self.has_file(job), "MIG job {job} is still on the spool after its epilog");
        if self.mig_jobs[job].is_owed_time {
            let timed = ended.history.iter().filter(|entry| entry["usage"]["seconds"].is_f64());
            assert_eq!(timed.count(), 1, "MIG job {job} is not in the history once");
        }
    }

    fn mig_adapter(&mut self, job: usize) -> ModelAdapter {
        let MigJob { instance, has_typo, .. } = self.mig_jobs[job];
        ModelAdapter {
            job: described(FIRST_ID + job, self.has_start_times.then_some(job), "plain"),
            gpus: GpuRef::parse_list(&instance_uuid(instance)).ok(),
            request: if has_typo { "gpu_mode=sharde" } else { "" }.to_owned(),
            shared: false,
            running: (!self.has_start_times || self.rng.bool()).then(|| self.running_mig_jobs()),
        }
    }

    pub fn running_mig_jobs(&self) -> Vec<JobId> {
        (0..self.mig_jobs.len()).filter(|job| self.mig_jobs[*job].is_running).map(id).collect()
    }

    fn has_file(&self, job: usize) -> bool {
        self.bench.spool.mig_job(&described(FIRST_ID + job, None, "")).is_some()
    }

    /// After anything at all: no other job's hook has dropped a running job.
    pub fn assert_mig_jobs_are_on_record(&self) {
        for (job, own) in self.mig_jobs.iter().enumerate().filter(|(_, own)| own.is_running) {
            assert!(!own.is_owed_file || self.has_file(job), "MIG job {job} has lost its file");
        }
    }

    pub fn end_mig_jobs(&mut self) {
        self.mig_jobs
            .iter_mut()
            .for_each(|job| (job.is_running, job.is_owed_time) = (false, false));
    }
}

fn id(job: usize) -> JobId {
    (FIRST_ID + job).to_string().parse().unwrap()
}
