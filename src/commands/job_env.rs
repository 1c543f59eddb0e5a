//! `gpumode job-env`: the variables that a job needs to reach its MPS daemon.

use std::collections::BTreeMap;

use super::FAILURE;
use crate::gpu::{self, Vendor};
use crate::job::JobId;
use crate::node::context::RunContext;
use crate::node::mps::{PIPE_VARIABLE, folder};
use crate::node::spool::{Holder, Record};
use crate::os::environment::Environment;
use crate::os::{output, text};
use crate::scheduler::slurm::confinement::PRIVATE_MEMORY;

pub const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

#[derive(clap::Args)]
#[command(after_help = "\
Example, in a Torque job's script:
  eval \"$(gpumode job-env --job \"$PBS_JOBID\")\"")]
pub struct Args {
    /// The job's id
    #[arg(long, value_name = "ID")]
    job: JobId,
    /// Print a JSON object instead of shell commands
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, context: &RunContext, environment: &Environment) -> u8 {
    let held = context.spool.held_by(|holder| holder.job == args.job);
    let variables = variables(&held, environment).map_err(output::complain).ok();
    // PBS's hook would stop the task.
    let Some(variables) = variables.or(context.config.observe.then(BTreeMap::new)) else {
        return FAILURE;
    };
    if args.json {
        output::print(serde_json::to_string(&variables).unwrap_or_default());
        return 0;
    }
    if variables.is_empty() && has_daemons_pipe(environment) {
        output::print(format!("unset {PIPE_VARIABLE}"));
    }
    for (name, value) in variables {
        output::print(format!("export {name}={}", shell_words::quote(&value)));
    }
    0
}

/// A job inherits the pipe's variable from the submitting job. A user's own folder does not count.
pub fn has_daemons_pipe(environment: &Environment) -> bool {
    environment.path(PIPE_VARIABLE).is_some_and(|path| folder::is_pipe_folder(&path))
}

#[derive(Debug, thiserror::Error)]
pub enum NotServed {
    #[error("this task runs without MPS: no one daemon serves all of its GPUs")]
    OtherGpus,
    #[error("request refused: cannot use MPS: {PRIVATE_MEMORY}")]
    PrivateMemory,
}

/// A client numbers GPUs within its daemon's set, so the node's numbers would be wrong. The
/// variables therefore name the GPUs by UUID.
pub fn variables(
    held: &[(Record, Holder)],
    environment: &Environment,
) -> Result<BTreeMap<&'static str, String>, NotServed> {
    if held.iter().all(|(_, holder)| holder.wants.mps.is_none()) {
        return Ok(BTreeMap::new());
    }
    let own = own_gpus(held, environment).ok_or(NotServed::OtherGpus)?;
    let mut daemons: Vec<_> = own.iter().map(|(_, holder)| holder.wants.mps.as_ref()).collect();
    daemons.dedup();
    // A component of a heterogeneous job may not have asked for MPS.
    let job_has_daemon = |(_, own): &&(Record, Holder)| {
        held.iter().any(|(_, holder)| holder.is_same_job(own) && holder.wants.mps.is_some())
    };
    let daemon = match daemons[..] {
        [] | [None] if !own.iter().any(job_has_daemon) => return Ok(BTreeMap::new()),
        [Some(daemon)] if daemon.shares_memory_with_caller() => daemon,
        [Some(_)] => return Err(NotServed::PrivateMemory),
        _ => return Err(NotServed::OtherGpus),
    };
    let uuids: Vec<&str> = own.iter().map(|(record, _)| record.uuid.as_str()).collect();
    let pipe = daemon.pipe_folder().to_string_lossy().into_owned();
    Ok(BTreeMap::from([(PIPE_VARIABLE, pipe), (VISIBLE, uuids.join(","))]))
}

/// A task that is bound to some of the job's GPUs keeps that binding.
fn own_gpus<'h>(
    held: &'h [(Record, Holder)],
    environment: &Environment,
) -> Option<Vec<&'h (Record, Holder)>> {
    let mut reachable: Vec<_> =
        held.iter().filter(|(record, _)| !record.minor.is_some_and(is_barred)).collect();
    reachable.sort_by_key(|(_, holder)| holder.number);
    let Some(list) = environment.text(VISIBLE) else { return Some(reachable) };
    let is_renumbered =
        (0..).take_while(|minor| Vendor::of_minor(*minor) == Vendor::Nvidia).any(is_barred);
    let find = |name: &str| match name.parse::<u32>() {
        Ok(place) if is_renumbered => reachable.get(place as usize).copied(),
        Ok(number) => reachable.iter().copied().find(|(_, holder)| holder.number == Some(number)),
        Err(_) => reachable.iter().copied().find(|(record, _)| record.uuid.as_str() == name),
    };
    let bound: Option<Vec<_>> = text::split_list(&list).map(find).collect();
    // Only Slurm's numbers are on record, and only Slurm binds tasks.
    let has_no_numbers = reachable.iter().all(|(_, holder)| holder.number.is_none());
    bound.or(has_no_numbers.then_some(reachable))
}

/// Whether a device cgroup bars the GPU. Within such a cgroup, the GPUs count from 0.
fn is_barred(minor: u32) -> bool {
    gpu::is_barred(gpu::device_file(minor).as_ref())
}
