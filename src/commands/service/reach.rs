//! Finds the scheduler whose node gpumode may take out of service.

use super::own_flag::OwnFlag;
use crate::node::context::RunContext;
use crate::os::environment::Environment;
use crate::os::worker::Deadline;
use crate::scheduler::control::{Control, Controller};
use crate::scheduler::{self, Scheduler};

/// The way to a scheduler, if gpumode may take its nodes out of service.
pub fn controller<'a>(
    scheduler: &Scheduler,
    context: &'a RunContext,
    environment: &'a Environment,
    deadline: Deadline,
) -> Option<Box<dyn Controller + 'a>> {
    match scheduler.control {
        Control::None => None,
        Control::Asks => Some(Box::new(OwnFlag(context))),
        Control::IsTold(connect) => {
            connect(&context.config, environment, context.is_simulated(), deadline)
        }
    }
}

/// The scheduler that a command line without `--scheduler` means.
pub fn scheduler_of_node(
    context: &RunContext,
    environment: &Environment,
) -> Option<&'static Scheduler> {
    let has_flag = context.story_file().read().service.reason.is_some();
    let is_reachable = |each: &&Scheduler| match each.control {
        // They all share one flag, so it does not matter which of them has set it.
        Control::Asks => {
            has_flag
                || (!context.is_simulated() && each.home(&context.config, environment).is_some())
        }
        _ => !has_flag && controller(each, context, environment, context.deadline).is_some(),
    };
    let mut schedulers = scheduler::ALL;
    schedulers.sort_by_key(|each| matches!(each.control, Control::Asks));
    schedulers.into_iter().find(is_reachable)
}
