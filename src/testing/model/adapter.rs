//! A scheduler that says whatever the model tells it to.

use crate::config::Config;
use crate::gpu::{GpuRef, Inventory};
use crate::job::request::{Source, Syntax};
use crate::job::{Job, JobId, JobOnNode};
use crate::os::worker::Deadline;
use crate::scheduler::{Adapter, Allocation, Gpus, SchedulerError};

pub struct ModelAdapter {
    pub job: Job,
    /// `None` if the scheduler's files make no sense just now.
    pub gpus: Option<Vec<GpuRef>>,
    pub request: String,
    pub shared: bool,
    /// The jobs that the controller knows to be on the node. `None` if it does not answer.
    pub running: Option<Vec<JobId>>,
}

impl Adapter for ModelAdapter {
    fn job(&self) -> Result<Job, SchedulerError> {
        Ok(self.job.clone())
    }

    fn allocation(&self, config: &Config, _: &Inventory) -> Result<Allocation, SchedulerError> {
        let gpus = Gpus::Named(self.gpus.clone().ok_or(SchedulerError::doubt("garbled"))?);
        let requests = self.known_requests(config).unwrap();
        Ok(Allocation { gpus, requests, shared: self.shared, ..Allocation::default() })
    }

    fn known_requests(&self, _: &Config) -> Option<Vec<Source>> {
        Some(vec![Source::new("--comment", Syntax::FreeText, &self.request)])
    }

    fn needs_notes(&self) -> bool {
        true
    }

    fn ended_jobs(&self, mut jobs: Vec<JobOnNode>, _: &Config, _: Deadline) -> Vec<JobOnNode> {
        jobs.retain(|job| self.running.as_ref().is_some_and(|running| !running.contains(&job.id)));
        jobs
    }
}
