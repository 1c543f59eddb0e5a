//! A scheduler that says whatever the model tells it to.

use crate::config::Config;
use crate::gpu::{GpuRef, Inventory};
use crate::job::{Job, JobId, JobOnNode};
use crate::request::{Source, Syntax};
use crate::scheduler::{Claim, Gpus, Scheduler, SchedulerError};
use crate::worker::Deadline;

pub struct Adapter {
    /// `None` if the scheduler's files make no sense just now.
    pub gpus: Option<Vec<GpuRef>>,
    pub request: String,
    pub shared: bool,
    /// The jobs that the controller knows to be on the node. `None` if it does not answer.
    pub running: Option<Vec<JobId>>,
}

impl Scheduler for Adapter {
    fn job(&self) -> Result<Job, SchedulerError> {
        unreachable!("the model names each job itself")
    }

    fn claim(&self, config: &Config, _: &dyn Inventory) -> Result<Claim, SchedulerError> {
        let gpus = self.gpus.clone().ok_or(SchedulerError::Usage("garbled".to_owned()))?;
        let requests = self.known_requests(config).unwrap();
        Ok(Claim { gpus: Gpus::Named(gpus), requests, shared: self.shared, ..Claim::default() })
    }

    fn known_requests(&self, _: &Config) -> Option<Vec<Source>> {
        Some(vec![Source::new("--comment", Syntax::FreeText, &self.request)])
    }

    fn ended_jobs(&self, mut jobs: Vec<JobOnNode>, _: &Config, _: Deadline) -> Vec<JobOnNode> {
        jobs.retain(|job| self.running.as_ref().is_some_and(|running| !running.contains(&job.id)));
        jobs
    }
}
