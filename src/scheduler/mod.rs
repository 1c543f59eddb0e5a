//! One adapter for each scheduler. An adapter knows nothing of NVML or the spool.

mod manual;
pub mod slurm;

use std::fmt;

use crate::cli::HookArgs;
use crate::config::Config;
use crate::environment::Environment;
use crate::gpu::{BadGpuName, Inventory};
use crate::job::{BadJobId, Job};
use crate::node::Assignment;
use crate::report::Outcome;
use crate::request::Source;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Prolog,
    Epilog,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Prolog => "prolog",
            Self::Epilog => "epilog",
        })
    }
}

pub trait Scheduler {
    /// Which job this is. It may not wait for anything: no deadline applies yet.
    fn job(&self) -> Result<Job, SchedulerError>;

    /// `false` if it is plain, without any I/O, that the job has no GPUs on this node.
    fn may_have_gpus(&self) -> bool;

    fn assignment(
        &self,
        config: &Config,
        node: &dyn Inventory,
    ) -> Result<Assignment, SchedulerError>;

    /// The places where the user may have written a request, strongest first.
    fn requests(&self) -> Vec<Source>;

    /// Whether a later hook must pass the prolog's words on, because its own reach nobody.
    fn needs_notes(&self) -> bool;

    fn exit_status(&self, stage: Stage, outcome: Outcome) -> u8;
}

#[derive(Debug, thiserror::Error)]
pub enum SchedulerError {
    #[error("{0}")]
    Usage(&'static str),
    #[error(transparent)]
    JobId(#[from] BadJobId),
    #[error(transparent)]
    GpuName(#[from] BadGpuName),
    #[error("cannot tell which GPUs are the job's: {0}")]
    Slurm(#[from] slurm::LayoutError),
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Kind {
    /// Reads the job from the environment of a Prolog or Epilog
    Slurm,
    /// Takes the job from --job, --gpus and --request
    Manual,
}

/// The adapter that the command line names, or else the one that the environment shows.
pub fn select<'a>(args: &'a HookArgs, environment: &'a Environment) -> Box<dyn Scheduler + 'a> {
    // Under Grid Engine a user can put SLURM_* names into a root hook's environment.
    let under_slurm = !environment.has("SGE_JOB_SPOOL_DIR") && environment.has("SLURM_JOB_ID");
    let detected = if under_slurm && !args.describes_job() { Kind::Slurm } else { Kind::Manual };
    match args.scheduler.unwrap_or(detected) {
        Kind::Slurm => Box::new(slurm::Slurm { args, environment }),
        Kind::Manual => Box::new(manual::Manual { args }),
    }
}
