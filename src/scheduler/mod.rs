//! One adapter for each scheduler. An adapter knows nothing of NVML or the spool.

pub mod gridengine;
mod manual;
mod numbering;
pub mod pbs;
pub mod slurm;
pub mod torque;

use std::fmt;

use crate::cli::HookArgs;
use crate::config::Config;
use crate::environment::Environment;
use crate::gpu::{BadGpuName, GpuRef, Inventory};
use crate::job::{BadJobId, Job, JobOnNode};
use crate::program;
use crate::report::Outcome;
use crate::request::Source;
use crate::worker::Deadline;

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
    /// Which job this is. It runs outside the worker, so it should wait for nothing.
    fn job(&self) -> Result<Job, SchedulerError>;

    /// `false` if it is plain, without any I/O, that the job has no GPUs.
    fn may_have_gpus(&self) -> bool {
        true
    }

    /// An error is doubt, unless it is the user's doing or [`SchedulerError::is_fault`].
    fn claim(&self, config: &Config, node: &dyn Inventory) -> Result<Claim, SchedulerError>;

    /// What the job is known to ask for when `claim` has failed. `None` if even that is unknown.
    fn known_requests(&self, _config: &Config) -> Option<Vec<Source>> {
        None
    }

    /// The variables with which `check` can repeat a failed `claim`, to see whether it still fails.
    fn claim_variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Those of `jobs` that are certainly no longer on this node. A hook asks only when it finds
    /// other jobs on its own GPUs.
    fn ended_jobs(&self, _jobs: Vec<JobOnNode>, _: &Config, _: Deadline) -> Vec<JobOnNode> {
        Vec::new()
    }

    /// Why this job could not reach an MPS daemon that its prolog starts.
    fn mps_obstacle(&self) -> Option<String> {
        None
    }

    /// Whether a mistake in the command line fails the run. It does only where a person reads the
    /// exit status, since a scheduler would take the node out of service.
    fn fails_on_usage(&self) -> bool {
        false
    }

    /// Sets a variable for the job, where a prolog can.
    fn export(&self, _name: &str, _value: &str) -> Result<(), SchedulerError> {
        Ok(())
    }

    /// Whether a later hook must pass the prolog's words on, because its own reach nobody.
    fn needs_notes(&self) -> bool {
        false
    }

    /// Why a fault in this run may be the user's doing rather than the node's.
    fn users_share_in_faults(&self) -> Option<String> {
        None
    }

    fn exit_status(&self, outcome: Outcome) -> u8 {
        match outcome {
            Outcome::Done => 0,
            Outcome::Fault | Outcome::Shortage => 1,
            Outcome::Refused => 3,
        }
    }
}

/// What a job has on this node, and what it asks for.
#[derive(Default)]
pub struct Claim {
    pub gpus: Gpus,
    /// The places where the user may have written a request, strongest first.
    pub requests: Vec<Source>,
    pub notices: Vec<String>,
    /// The scheduler's numbers for its GPUs, where it is known which is which.
    pub numbers: Vec<(GpuRef, u32)>,
    /// The scheduler may give the GPUs to other jobs at the same time.
    pub shared: bool,
    /// The scheduler has set a mode itself, which a job that asks for nothing keeps.
    pub mode_is_preset: bool,
    /// The scheduler's numbers for the GPUs, if it may have told the prolog of only some.
    pub partial_view: Option<Vec<u32>>,
    /// If the names come from a list of the node's cards that the site wrote, how long that is.
    pub listed_cards: Option<usize>,
}

#[derive(Default)]
pub enum Gpus {
    #[default]
    None,
    Named(Vec<GpuRef>),
    /// The scheduler only counts GPUs, so gpumode chooses.
    AnyFree {
        count: usize,
        among: Vec<GpuRef>,
    },
    /// None for this run to change, but the request is still to be judged.
    NotHere,
    /// The site's set-up does not name them, for this reason.
    Unnamed(String),
}

impl Gpus {
    fn named(gpus: Vec<GpuRef>) -> Self {
        if gpus.is_empty() { Self::None } else { Self::Named(gpus) }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SchedulerError {
    #[error("{0}")]
    Usage(String),
    /// The job's own text is the cause, so the job is refused.
    #[error("{0}")]
    UsersDoing(String),
    #[error(transparent)]
    JobId(#[from] BadJobId),
    #[error(transparent)]
    GpuName(#[from] BadGpuName),
    #[error(transparent)]
    Program(program::ProgramError),
    #[error("cannot tell which GPUs are the job's: {0}")]
    Numbering(#[from] numbering::NumberingError),
    #[error("cannot tell which GPUs are the job's: {0}")]
    Slurm(#[from] slurm::LayoutError),
    #[error(transparent)]
    GridEngine(#[from] gridengine::GridEngineError),
    #[error(transparent)]
    Pbs(#[from] pbs::PbsError),
    #[error("cannot tell which GPUs are the job's: {0}")]
    Torque(#[from] torque::TorqueError),
}

impl SchedulerError {
    /// Whether the cause is trouble in the hardware or the driver.
    pub fn is_fault(&self) -> bool {
        match self {
            Self::Numbering(error) => error.is_fault(),
            Self::Slurm(error) => error.is_fault(),
            _ => false,
        }
    }

    /// Whether the job certainly has GPUs, and only their names are unknown.
    pub fn concerns_gpus(&self) -> bool {
        matches!(self, Self::Numbering(_) | Self::Slurm(_) | Self::GpuName(_))
    }
}

impl From<program::ProgramError> for SchedulerError {
    fn from(error: program::ProgramError) -> Self {
        match error {
            program::ProgramError::TooLong => Self::UsersDoing(error.to_string()),
            error => Self::Program(error),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Kind {
    /// Reads the environment of a Prolog or Epilog
    Slurm,
    /// Takes -- $job_id $ja_task_id
    GridEngine,
    /// Takes --job, --user, --queue, --request and --placement from the mom hook
    Pbs,
    /// Takes the prologue's or epilogue's arguments after --
    Torque,
    /// Takes --job, --user, --queue, --gpus and --request
    Manual,
}

impl Kind {
    /// As the spool and the log have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Slurm => "slurm",
            Self::GridEngine => "gridengine",
            Self::Pbs => "pbs",
            Self::Torque => "torque",
            Self::Manual => "manual",
        }
    }

    fn detect(args: &HookArgs, environment: &Environment) -> Self {
        let shows = |name| environment.is_defined(name);
        if args.job.is_some() {
            return if shows("PBS_CONF_FILE") { Self::Pbs } else { Self::Manual };
        }
        // First, since only there can a user put the others' names into a root hook's environment.
        if shows("SGE_JOB_SPOOL_DIR") {
            Self::GridEngine
        } else if shows("SLURM_JOB_ID") {
            Self::Slurm
        } else if shows("PBS_MSHOST") {
            Self::Torque
        } else {
            Self::Manual
        }
    }

    /// Refuses an option that this scheduler would otherwise ignore.
    fn check(self, args: &HookArgs) -> Result<(), SchedulerError> {
        let described = [Self::Manual, Self::Pbs].as_slice();
        let options = [
            ("--job", args.job.is_some(), described),
            ("--user", args.user.is_some(), described),
            ("--queue", args.queue.is_some(), described),
            ("--request", args.request.is_some(), described),
            ("--gpus", args.gpus.is_some(), &[Self::Manual]),
            ("--placement", args.placement, &[Self::Pbs]),
            ("--judge-only", args.judge_only, &[Self::Pbs]),
            ("an argument after --", !args.arguments.is_empty(), &[Self::GridEngine, Self::Torque]),
        ];
        match options.iter().find(|(_, is_given, takers)| *is_given && !takers.contains(&self)) {
            Some((option, _, takers)) => Err(SchedulerError::Usage(format!(
                "{option} is for --scheduler {}, not {}",
                takers[0].name(),
                self.name()
            ))),
            None => Ok(()),
        }
    }

    /// A job of which only the id is known.
    fn job(self, id: &str) -> Result<Job, SchedulerError> {
        Ok(Job::new(self.name(), id.parse()?))
    }

    /// The job that --job, --user and --queue describe.
    fn described_job(self, args: &HookArgs) -> Result<Job, SchedulerError> {
        let no_job = "no job: give --job ID, or run this from a scheduler's prolog or epilog";
        let id = args.job.as_deref().ok_or_else(|| SchedulerError::Usage(no_job.to_owned()))?;
        Ok(Job { user: args.user.clone(), queue: args.queue.clone(), ..self.job(id)? })
    }
}

/// The adapter that the command line names, or else the one that the environment shows, and
/// whether the options suit it.
pub fn select<'a>(
    stage: Stage,
    args: &'a HookArgs,
    environment: &'a Environment,
) -> (Box<dyn Scheduler + 'a>, Result<(), SchedulerError>) {
    let kind = args.scheduler.unwrap_or_else(|| Kind::detect(args, environment));
    let scheduler: Box<dyn Scheduler> = match kind {
        Kind::Slurm => Box::new(slurm::Slurm { environment }),
        Kind::GridEngine => Box::new(gridengine::GridEngine::new(stage, args)),
        Kind::Pbs => Box::new(pbs::Pbs::new(args, environment)),
        Kind::Torque => Box::new(torque::Torque { stage, args, environment }),
        Kind::Manual => Box::new(manual::Manual { args }),
    };
    (scheduler, kind.check(args))
}

/// Whether two names are one host's. A short name matches a long one, but two domains must agree.
fn is_same_host(a: &str, b: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    a.eq_ignore_ascii_case(b) || is_short_for(a, b) || is_short_for(b, a)
}
