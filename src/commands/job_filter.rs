//! What `--job` means to `history` and `usage`.

use crate::node::context::RunContext;
use crate::node::history::Filter;
use crate::os::environment::Environment;
use crate::os::{output, text};
use crate::scheduler;

/// Admits the jobs in `list` with their array tasks, and says so if some tasks may be missing.
pub fn of<'a>(list: &'a str, context: &RunContext, environment: &Environment) -> Filter<'a> {
    let (mut filter, names) = (Filter::of_jobs(list), Vec::from_iter(text::split_list(list)));
    for scheduler in scheduler::ALL {
        let tasks = (scheduler.array_tasks)(&names, &context.config, environment, context.deadline);
        filter.tasks.insert(scheduler.name, tasks.ids);
        tasks.gap.into_iter().for_each(output::complain);
    }
    filter
}

/// Admits the job that this command runs in. It may ask in a loop, so only what seems to be a Slurm
/// array task has a question for its scheduler: a job that a task has submitted has the same variables.
pub fn of_own_job<'a>(id: &'a str, context: &RunContext, environment: &Environment) -> Filter<'a> {
    let (mut filter, slurm) = (Filter::of_jobs(id), &scheduler::slurm::SCHEDULER);
    if environment.has("SLURM_ARRAY_TASK_ID") {
        let mut tasks = (slurm.array_tasks)(&[id], &context.config, environment, context.deadline);
        // The last task's id is the whole array's too.
        tasks.ids.retain(|task, _| task == id);
        filter.tasks.insert(slurm.name, tasks.ids);
    }
    filter
}
