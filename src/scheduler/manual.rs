//! A job described on the command line, by a person or by any other scheduler.

use super::{Adapter, Allocation, Gpus, HookArgs, Scheduler, SchedulerError};
use crate::config::Config;
use crate::gpu::{GpuRef, Inventory};
use crate::job::Job;
use crate::job::request::{Source, Syntax};

pub const SCHEDULER: Scheduler = Scheduler {
    name: "manual",
    help: "Takes --job, --user, --queue, --account, --gpus and --request",
    options: &["--job", "--user", "--queue", "--account", "--request", "--gpus"],
    is_calling: |_, _| true,
    adapter: |_, args, _| Box::new(Manual { args }),
    tables: &[],
    ended_jobs: |_, _, _| Vec::new(),
    enclosing_job: |_| None,
    array_tasks: |_, _, _, _| Default::default(),
    control: super::control::Control::None,
    job_in_cgroup: |_| None,
    task_starter: None,
    check: None,
    setup: None,
    complete_job: |_, _| Ok(()),
    count_gpus: None,
};

struct Manual<'a> {
    args: &'a HookArgs,
}

impl Adapter for Manual<'_> {
    fn job(&self) -> Result<Job, SchedulerError> {
        SCHEDULER.described_job(self.args)
    }

    /// An epilog needs no list, so only an empty list says that the job has no GPUs.
    fn may_have_gpus(&self) -> bool {
        self.args.gpus.as_ref().is_none_or(|list| !list.trim().is_empty())
    }

    fn fails_on_usage(&self) -> bool {
        true
    }

    fn allocation(&self, _: &Config, _: &Inventory) -> Result<Allocation, SchedulerError> {
        let no_list = "no GPUs named: give --gpus LIST, or --gpus '' for a job without any";
        let list = self.args.gpus.as_deref().ok_or_else(|| SchedulerError::doubt(no_list))?;
        let requests =
            self.args.request.iter().map(|text| Source::new("--request", Syntax::Request, text));
        Ok(Allocation {
            gpus: Gpus::named(GpuRef::parse_list(list).map_err(SchedulerError::doubt)?),
            requests: requests.collect(),
            ..Allocation::default()
        })
    }
}
