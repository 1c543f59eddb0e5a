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
        filter.tasks.insert(scheduler.name, tasks.ids.into_iter().collect());
        tasks.gap.into_iter().for_each(output::complain);
    }
    filter
}
