//! A job described on the command line, by a person or by any other scheduler.

use super::{Scheduler, SchedulerError, Stage};
use crate::cli::HookArgs;
use crate::config::Config;
use crate::gpu::{GpuRef, Inventory};
use crate::job::Job;
use crate::node::Assignment;
use crate::report::Outcome;
use crate::request::{Source, Syntax};

pub struct Manual<'a> {
    pub args: &'a HookArgs,
}

impl Scheduler for Manual<'_> {
    fn job(&self) -> Result<Job, SchedulerError> {
        let id = self.args.job.as_deref().ok_or(SchedulerError::Usage(
            "no job: give --job ID, or run this from Slurm's Prolog or Epilog",
        ))?;
        Ok(Job {
            scheduler: "manual",
            id: id.parse()?,
            leader: None,
            user: self.args.user.clone(),
            uid: None,
            gid: None,
            queue: self.args.queue.clone(),
        })
    }

    /// An epilog needs no list, so only an empty one says that there are none.
    fn may_have_gpus(&self) -> bool {
        self.args.gpus.as_ref().is_none_or(|list| !list.trim().is_empty())
    }

    fn assignment(&self, _: &Config, _: &dyn Inventory) -> Result<Assignment, SchedulerError> {
        let list = self.args.gpus.as_deref().ok_or(SchedulerError::Usage(
            "no GPUs named: give --gpus LIST, or --gpus '' for a job without any",
        ))?;
        Ok(Assignment { gpus: GpuRef::parse_list(list)?, ..Assignment::default() })
    }

    fn requests(&self) -> Vec<Source> {
        let source = |text| Source { name: "--request", syntax: Syntax::Request, text };
        self.args.request.iter().cloned().map(source).collect()
    }

    fn needs_notes(&self) -> bool {
        false
    }

    fn exit_status(&self, _: Stage, outcome: Outcome) -> u8 {
        match outcome {
            Outcome::Done => 0,
            Outcome::Fault => 1,
            Outcome::Refused => 3,
        }
    }
}
