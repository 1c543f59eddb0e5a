//! A job described on the command line, by a person or by any other scheduler.

use super::{Claim, Gpus, Kind, Scheduler, SchedulerError};
use crate::cli::HookArgs;
use crate::config::Config;
use crate::gpu::{GpuRef, Inventory};
use crate::job::Job;
use crate::request::{Source, Syntax};

pub struct Manual<'a> {
    pub args: &'a HookArgs,
}

impl Scheduler for Manual<'_> {
    fn job(&self) -> Result<Job, SchedulerError> {
        Kind::Manual.described_job(self.args)
    }

    /// An epilog needs no list, so only an empty one says that there are none.
    fn may_have_gpus(&self) -> bool {
        self.args.gpus.as_ref().is_none_or(|list| !list.trim().is_empty())
    }

    fn fails_on_usage(&self) -> bool {
        true
    }

    fn claim(&self, _: &Config, _: &dyn Inventory) -> Result<Claim, SchedulerError> {
        let no_list = "no GPUs named: give --gpus LIST, or --gpus '' for a job without any";
        let list =
            self.args.gpus.as_deref().ok_or_else(|| SchedulerError::Usage(no_list.to_owned()))?;
        let requests =
            self.args.request.iter().map(|text| Source::new("--request", Syntax::Request, text));
        Ok(Claim {
            gpus: Gpus::named(GpuRef::parse_list(list)?),
            requests: requests.collect(),
            ..Claim::default()
        })
    }
}
