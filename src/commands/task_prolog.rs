//! `gpumode task-prolog`: the only Slurm hook whose words reach the user, and the only one that
//! can stop a job without draining the node.
//!
//! It runs as the user, in an environment of their choosing, so it only reads and prints. A user
//! who misleads it merely misses a message: the prolog has already changed nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::unistd::getuid;

use super::{FAILURE, job_env};
use crate::cli::SiteArgs;
use crate::config::Config;
use crate::environment::Environment;
use crate::job::JobId;
use crate::scheduler::Kind;
use crate::setting::State;
use crate::site::Site;
use crate::spool::Tidings;
use crate::{output, sys, text};

pub fn run(site: &SiteArgs, environment: &Environment) -> u8 {
    // No problem of its own may fail a job.
    sys::exit_after(Config::default().timeout, 0);
    let refused = catch_unwind(AssertUnwindSafe(|| relay(&Site::open(site).ok()?, environment)));
    if matches!(refused, Ok(Some(true))) { FAILURE } else { 0 }
}

/// Prints what there is to tell, and says whether the job was refused.
fn relay(site: &Site, environment: &Environment) -> Option<bool> {
    let id: JobId = environment.text("SLURM_JOB_ID")?.parse().ok()?;
    // In a heterogeneous step every task is given the first component's id.
    let is_this_job = |scheduler: &str, job: &JobId, leader: &Option<JobId>| {
        scheduler == Kind::Slurm.name() && (*job == id || leader.as_ref() == Some(&id))
    };
    let uid = environment.number("SLURM_JOB_UID").unwrap_or(getuid().as_raw());
    let mut notes = site.spool.notes();
    notes.retain(|note| {
        is_this_job(&note.scheduler, &note.job, &note.leader)
            && note.uid.is_none_or(|owner| owner == uid)
    });

    // Every task says why it stops, since the first to fail may get the others killed.
    if let Some(refusal) = notes.iter().find_map(|note| note.tidings.refusal.as_ref()) {
        tell(refusal);
        return Some(true);
    }
    let held =
        site.spool.held_by(|holder| is_this_job(&holder.scheduler, &holder.job, &holder.leader));
    let is_first = environment.number("SLURM_LOCALID").unwrap_or(0) == 0;
    if is_first {
        notes.iter().flat_map(|note| &note.tidings.notices).for_each(|notice| tell(notice));
        if let Some(notice) = unprepared(notes.iter().map(|note| &note.tidings), environment) {
            tell(&notice);
        }
        // From the records, since a job that came later may be the cause.
        for (record, holder) in &held {
            let step = environment.number("SLURM_STEP_ID").and_then(|step| holder.steps.get(&step));
            let wanted = State::of_mode(step.copied().flatten()).or(&holder.wants);
            // Another step's mode is nothing to a step that does not use this GPU.
            if step.is_some() || holder.steps.is_empty() {
                record
                    .overrulings(holder, &wanted, site.config.idle_mode)
                    .iter()
                    .for_each(|notice| tell(notice));
            }
        }
    }
    match job_env::variables(&held, environment) {
        Ok(variables) => variables
            .iter()
            .for_each(|(name, value)| output::print(format!("export {name}={value}"))),
        Err(error) if is_first => tell(&error.to_string()),
        Err(_) => {}
    }
    let mut daemons = held.iter().filter_map(|(_, holder)| holder.wants.mps.as_ref());
    if is_first && daemons.next().is_some_and(|daemon| !daemon.answers(site.deadline)) {
        tell(
            "the job's MPS daemon does not answer, so only one process at a time can use each GPU",
        );
    }
    Some(false)
}

/// Unlike the prolog, a task is told of all its GPUs, whatever their types.
fn unprepared<'t>(
    tidings: impl Iterator<Item = &'t Tidings>,
    environment: &Environment,
) -> Option<String> {
    let prepared: Vec<u32> =
        tidings.flat_map(|tidings| tidings.prepared_gpus.iter().flatten()).copied().collect();
    // In a step, SLURM_JOB_GPUS is whatever the batch script's node had.
    let variable =
        if environment.has("SLURM_STEP_ID") { "SLURM_STEP_GPUS" } else { "SLURM_JOB_GPUS" };
    let own = environment.text(variable).filter(|_| !prepared.is_empty())?;
    let is_missed = |number: &&str| number.parse().is_ok_and(|number| !prepared.contains(&number));
    let missed: Vec<&str> = text::split_list(&own).filter(is_missed).collect();
    (!missed.is_empty()).then(|| {
        format!(
            "the mode of GPU {} was not set: Slurm tells a prolog of only one of a job's GPU types",
            missed.join(",")
        )
    })
}

/// Slurm reads each line as a command, so a message must never become two.
fn tell(message: &str) {
    output::print(format!("print {}", output::signed(message)));
}
