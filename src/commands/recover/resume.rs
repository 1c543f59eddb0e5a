//! Puts a node that gpumode has drained back into service, once the node is well.

use crate::commands::verdict;
use crate::node::context::RunContext;
use crate::node::event::Event;
use crate::node::health::Level;
use crate::node::survey::Trouble;
use crate::os::environment::Environment;
use crate::os::worker;
use crate::scheduler::{self, drain::Drain};

/// No event is a fault, because a scheduler that does not answer changes nothing else.
pub fn if_well(context: &mut RunContext, environment: &Environment, dry_run: bool) -> Vec<Event> {
    let mut events = Vec::new();
    for scheduler in scheduler::ALL {
        if let Some(drain) = scheduler.enabled_drain(&context.config, context.is_simulated()) {
            events.extend(resume_nodes(drain, context, environment, dry_run));
        }
    }
    events
}

fn resume_nodes(
    drain: &Drain,
    context: &mut RunContext,
    environment: &Environment,
    dry_run: bool,
) -> Vec<Event> {
    // Each of the three steps has the whole timeout, so that a slow one cannot fail the next.
    context.renew_deadline();
    let names =
        match worker::ask(context.deadline, || (drain.drained_nodes)(&context.config, environment))
        {
            Ok(names) if names.is_empty() => return Vec::new(),
            Ok(names) => names,
            Err(error) => {
                return vec![Event::for_admin(format!(
                    "cannot tell whether the node is drained: {error}"
                ))];
            }
        };
    context.renew_deadline();
    let survey = verdict::take(context, context.config.expected_gpus);
    let grave = survey.findings.iter().find(|finding| finding.level > Level::Warn);
    // The sick card may be among those that a job's cgroup hides.
    let unseen = survey.cards.is_confined().then(|| Trouble::Confined.to_string());
    let obstacle = grave.map(ToString::to_string).or(unseen);

    context.renew_deadline();
    let resume = |name: &str| {
        worker::ask(context.deadline, || (drain.resume)(name, &context.config, environment))
    };
    let outcome = |name: String| match &obstacle {
        Some(obstacle) => format!("{name} stays drained: {obstacle}"),
        None if dry_run => format!("{name} would be resumed"),
        None => match resume(&name) {
            Ok(true) => format!("{name} is resumed"),
            Ok(false) => format!("{name} is left as it is, since its reason has changed"),
            Err(error) => format!("cannot resume {name}: {error}"),
        },
    };
    names.into_iter().map(outcome).map(Event::for_admin).collect()
}
