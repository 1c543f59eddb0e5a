//! What a hook does when it cannot work out the job's GPUs or the site's policy.
//!
//! Doubt is no fault of the node. Nothing changes, a job that asked for something is refused, and
//! any other job runs.

use super::Hook;
use crate::config::{Config, OnFault};
use crate::job::Job;
use crate::job::request::{Request, Source};
use crate::node::context::RunContext;
use crate::node::event::{Event, Message};
use crate::node::report::Report;
use crate::node::spool::Doubt;
use crate::os::environment::Environment;
use crate::scheduler;
use crate::scheduler::{HookArgs, Stage};

/// Returns the events for the administrator. Under `on_doubt = "fail"` the doubt is a fault as well,
/// and is still recorded, so that `check` shows why prologs fail.
pub fn events(cause: &str, config: &Config) -> Vec<Event> {
    let fault = (config.on_doubt == OnFault::Fail).then(|| Event::fault(cause));
    fault.into_iter().chain([Event::Doubt(Message::new(cause))]).collect()
}

/// Returns the job's refusal or notices. `requests` is `None` if the job's requests are unknown.
pub fn for_job(cause: &str, requests: Option<&[Source]>, job: &Job, config: &Config) -> Vec<Event> {
    if config.on_doubt == OnFault::Fail {
        return Vec::new();
    }
    let notices = match requests.map(Request::read) {
        Some(Ok(request)) if request.is_empty() => request.notices,
        Some(_) => return vec![Event::refusal(cause)],
        None => {
            vec![format!("any GPUs of this job are left as they are, whatever it asked: {cause}")]
        }
    };
    // The name service is not asked, so the default of any group counts.
    let rules = config.policy.rules_for(job, &config.policy.groups());
    let may_miss_default = rules.has_default() || config.policy_doubt().is_some();
    let missed = (may_miss_default && requests.is_some()).then(|| {
        format!("this job's GPUs are left as they are, without any site default: {cause}")
    });
    notices.into_iter().chain(missed).map(Event::for_user).collect()
}

/// Keeps the run's doubt for `check`, or drops an earlier one that the run has disproved.
pub fn record(report: &Report, hook: &Hook, job: Option<&Job>) {
    let (adapter, context) = (hook.adapter, &*hook.context);
    let _ = if let Some(cause) = report.doubt() {
        // `check` runs outside the job's cgroup, where it would not meet the same doubt.
        let can_repeat = job.is_some() && !context.is_confined();
        let variables = if can_repeat { adapter.allocation_variables() } else { Vec::new() };
        context.spool.store_doubt(Some(&Doubt {
            scheduler: hook.scheduler.name.to_owned(),
            cause: job.map(|job| job.id.hidden_in_paths(&cause.text)).unwrap_or(cause.text),
            variables,
        }))
    } else if !report.changes().is_empty()
        && context.spool.doubt().is_some_and(|doubt| doubt.variables.is_empty())
    {
        context.spool.store_doubt(None)
    } else {
        Ok(())
    };
}

/// Returns the cause of the last doubt, unless that job's GPUs can now be worked out.
pub fn lasting(context: &RunContext) -> Option<String> {
    let Doubt { scheduler, cause, variables } = context.spool.doubt()?;
    let Some(scheduler) = scheduler::named(&scheduler).filter(|_| !variables.is_empty()) else {
        return Some(cause);
    };
    let (args, environment) = (HookArgs::default(), Environment::of(variables));
    let (mut causes, _) = context.with_inventory(|inventory, causes| {
        let allocation = (scheduler.adapter)(Stage::Prolog, &args, &environment)
            .allocation(&context.config, inventory);
        causes.send(allocation.err().map(|error| error.to_string()));
    });
    causes.pop().unwrap_or(Some(cause))
}
