//! `gpumode task-prolog`: the only Slurm hook that can print to the user, or stop a job without
//! draining the node.
//!
//! The task prolog runs as the user, in the user's environment, so it only reads and prints. A user
//! who misleads the task prolog merely misses a message. The prolog has made every decision.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::unistd::getuid;

use super::job_env::{self, NotServed, VISIBLE};
use super::{FAILURE, open_context};
use crate::config::Config;
use crate::job::JobId;
use crate::node::context::{ContextArgs, RunContext};
use crate::node::mps::PIPE_VARIABLE;
use crate::node::spool::{Holder, Record};
use crate::os::environment::Environment;
use crate::os::{output, sys, text};
use crate::scheduler::slurm::task::{self, Task};
use crate::scheduler::slurm::{self, run_of};
use crate::setting::State;

/// A copy of the UUIDs that were exported with a daemon's pipe. The copy distinguishes inherited
/// UUIDs from UUIDs that Slurm or the user has set.
const EXPORTED_UUIDS: &str = "GPUMODE_MPS_DEVICES";

pub fn run(context_args: &ContextArgs, environment: &Environment) -> u8 {
    // No problem of the task prolog's own may fail a job.
    sys::exit_after(Config::default().timeout, 0);
    let refused = catch_unwind(AssertUnwindSafe(|| {
        let context = open_context(context_args).ok()?;
        let is_refused = relay(&context, environment)?;
        // The refusal is from before `observe` was turned on.
        if is_refused && context.config.observe {
            tell("the job runs all the same, since gpumode now only observes");
        }
        Some(is_refused && !context.config.observe)
    }));
    if matches!(refused, Ok(Some(true))) { FAILURE } else { 0 }
}

/// Prints what there is to tell, and says whether the job was refused.
fn relay(context: &RunContext, environment: &Environment) -> Option<bool> {
    let id: JobId = environment.text("SLURM_JOB_ID")?.parse().ok()?;
    // In a heterogeneous step every task is given the first component's id.
    let is_this_job = |scheduler: &str, job: &JobId, leader: &Option<JobId>| {
        scheduler == slurm::SCHEDULER.name && (*job == id || leader.as_ref() == Some(&id))
    };
    let uid = environment.number("SLURM_JOB_UID").unwrap_or(getuid().as_raw());
    let run = run_of(environment);
    let mut notes = context.spool.notes();
    notes.retain(|note| {
        is_this_job(&note.scheduler, &note.job, &note.leader)
            && note.uid.is_none_or(|owner| owner == uid)
            && !note.run.is_before(&run)
    });

    let is_first = environment.number("SLURM_LOCALID").unwrap_or(0) == 0;
    let refuse = |why: &dyn ToString| {
        // A task that fails may get the others killed, so none fails before the first has said why.
        if is_first || !task::await_end_of_first(environment, context.deadline) {
            tell(why.to_string());
        }
        Some(true)
    };
    if let Some(refusal) = notes.iter().find_map(|note| note.messages.refusal.as_ref()) {
        return refuse(refusal);
    }
    let held =
        context.spool.held_by(|holder| is_this_job(&holder.scheduler, &holder.job, &holder.leader));
    let task = Task::of(environment);
    if is_first {
        notes.iter().flat_map(|note| &note.messages.notices).for_each(tell);
        let seen = notes.iter().flat_map(|note| note.messages.prepared_gpus.iter().flatten());
        tell_of_unprepared(&Vec::from_iter(seen.copied()), &held, &task);
        if held.is_empty() && notes.is_empty() && !task.gpus.is_empty() {
            context.unprepared_notice(environment.has("SLURM_RESTART_COUNT")).iter().for_each(tell);
        }
        // Overrulings are read from the records, since a later job may be the cause.
        for (record, holder) in &held {
            let step = task.step.and_then(|step| holder.steps.get(&step));
            let desired = State::of_mode(step.copied().flatten()).or(&holder.wants.settings);
            // Another step's mode does not matter to a step that does not use this GPU.
            if step.is_some() || holder.steps.is_empty() {
                record
                    .overrulings(holder, &desired, context.config.idle_mode)
                    .iter()
                    .for_each(tell);
            }
        }
    }
    match set_variables(&held, environment) {
        Err(refusal @ NotServed::PrivateMemory) => return refuse(&refusal),
        Err(notice) if is_first => tell(notice),
        _ => {}
    }
    let mut daemons = held.iter().filter_map(|(_, holder)| holder.wants.mps.as_ref());
    if is_first && daemons.next().is_some_and(|daemon| !daemon.answers(context.deadline)) {
        tell(
            "the job's MPS daemon does not answer, so only one process at a time can use each GPU",
        );
    }
    Some(false)
}

/// Gives the task the variables of its own MPS daemon, and removes any other daemon's variables.
fn set_variables(held: &[(Record, Holder)], environment: &Environment) -> Result<(), NotServed> {
    let is_held = |uuid: &str| held.iter().any(|(record, _)| record.uuid.as_str() == uuid);
    let has_others_uuids = environment.text(EXPORTED_UUIDS).is_some_and(|uuids| {
        environment.text(VISIBLE).as_ref() == Some(&uuids) && !text::split_list(&uuids).all(is_held)
    });
    let inherited = [
        (PIPE_VARIABLE, job_env::has_daemons_pipe(environment)),
        (VISIBLE, has_others_uuids),
        (EXPORTED_UUIDS, environment.has(EXPORTED_UUIDS)),
    ];
    for (name, _) in inherited.into_iter().filter(|(_, is_inherited)| *is_inherited) {
        output::print(format!("unset {name}"));
    }
    let cleaned = has_others_uuids.then(|| environment.without(VISIBLE));
    let mut variables = job_env::variables(held, cleaned.as_ref().unwrap_or(environment))?;
    variables.extend(variables.get(VISIBLE).map(|uuids| (EXPORTED_UUIDS, uuids.clone())));
    variables.iter().for_each(|(name, value)| output::print(format!("export {name}={value}")));
    Ok(())
}

/// Unlike the prolog, a task is told of all its GPUs, whatever their types. `seen` has the GPUs of a
/// prolog that could not learn whether the job has more.
fn tell_of_unprepared(seen: &[u32], held: &[(Record, Holder)], task: &Task) {
    let known: Vec<u32> = held.iter().filter_map(|(_, holder)| holder.number).collect();
    // A device cgroup can hide which GPU has which number. Then only the count tells.
    if seen.is_empty() || (known.len() < held.len() && held.len() > seen.len()) {
        return;
    }
    let is_missed = |number: &u32| !known.contains(number) && !seen.contains(number);
    let missed = Vec::from_iter(task.gpus.iter().copied().filter(is_missed));
    if !missed.is_empty() {
        let missed = Vec::from_iter(missed.iter().map(u32::to_string)).join(",");
        tell(format!(
            "the mode of GPU {missed} was not set: Slurm tells a prolog of only one of a job's GPU types"
        ));
    }
}

/// Slurm reads each line as a command, so a message must never become two.
fn tell(message: impl ToString) {
    output::print(format!("print {}", output::with_prefix(message.to_string())));
}
