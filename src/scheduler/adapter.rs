//! What a hook asks of its scheduler. An adapter knows nothing of NVML or the spool.

use std::fmt;
use std::path::PathBuf;

use crate::config::Config;
use crate::gpu::{BadGpuName, GpuRef, Inventory};
use crate::job::request::Source;
use crate::job::{Job, JobOnNode, Outcome};
use crate::os::confinement::Confinement;
use crate::os::program::ProgramError;
use crate::os::worker::Deadline;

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

/// A job's standard output, or its standard error.
#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Output,
    Error,
}

/// What a scheduler has said of a job's output.
#[derive(Default)]
pub struct OutputFile {
    /// The likeliest path comes first.
    pub paths: Vec<PathBuf>,
    /// A name such as `42_3`, where the job's own id does not show its array.
    pub array_task: Option<String>,
}

pub trait Adapter: Sync {
    /// Names the job. This method runs in the hook's parent, so it must start a worker of its own for
    /// anything that may wait.
    fn job(&self) -> Result<Job, SchedulerError>;

    /// The scheduler's name for the node, where no user can choose it.
    fn node_name(&self) -> Option<String> {
        None
    }

    /// `false` if it is plain, without any I/O, that the job has no GPUs.
    fn may_have_gpus(&self) -> bool {
        true
    }

    fn allocation(
        &self,
        config: &Config,
        inventory: &Inventory,
    ) -> Result<Allocation, SchedulerError>;

    /// The `allocation` for a prolog, which may also ask the scheduler for GPUs that it was not told of.
    fn whole_allocation(
        &self,
        config: &Config,
        inventory: &Inventory,
        _: Deadline,
    ) -> Result<Allocation, SchedulerError> {
        self.allocation(config, inventory)
    }

    /// What the job is known to ask for when `allocation` has failed. `None` if even that is unknown.
    fn known_requests(&self, _config: &Config) -> Option<Vec<Source>> {
        None
    }

    /// The variables with which `check` can repeat a failed `allocation`.
    fn allocation_variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Those of `jobs` that are certainly no longer on this node. A hook asks only when it finds
    /// other jobs on its own GPUs.
    fn ended_jobs(&self, _jobs: Vec<JobOnNode>, _: &Config, _: Deadline) -> Vec<JobOnNode> {
        Vec::new()
    }

    /// What puts an MPS daemon that the prolog starts inside the job, for as long as the job lasts. An
    /// error says why the daemon would be outside the job, or out of its reach.
    fn mps_confinement(&self, _: &Config) -> Result<Confinement, Box<dyn std::error::Error>> {
        Ok(Confinement::default())
    }

    /// Whether a refusal by this run stops the job. If it does not, a job that is refused out of
    /// doubt is requeued, since no other host would refuse it.
    fn can_refuse(&self) -> bool {
        true
    }

    /// Whether a refused job still gets its GPUs, since only a later hook stops its tasks.
    fn keeps_gpus_when_refused(&self) -> bool {
        false
    }

    /// Whether a mistake in the command line fails the run. It does only where a person reads the
    /// exit status, since a scheduler would take the node out of service.
    fn fails_on_usage(&self) -> bool {
        false
    }

    /// The value that a variable will have in the job, where a prolog can change it.
    fn job_variable(&self, _name: &str) -> Option<String> {
        None
    }

    /// Sets a variable for the job, where a prolog can.
    fn export(&self, _name: &str, _value: &str) -> Result<(), SchedulerError> {
        Ok(())
    }

    /// Whether this run is the job's only way to learn which GPUs it has.
    fn tells_job_its_gpus(&self) -> bool {
        false
    }

    /// Whether a later hook must pass the prolog's messages on, because they reach nobody.
    fn needs_notes(&self) -> bool {
        false
    }

    /// Whether the job's owner reads this hook's standard error.
    fn prints_to_owner(&self) -> bool {
        false
    }

    /// Whether the caller passes this hook's standard output on to the job's owner, as notices.
    fn relays_notices(&self) -> bool {
        false
    }

    /// Whether an epilog must append to the job's files, since its own output reaches nobody.
    fn has_output_files(&self) -> bool {
        false
    }

    /// Where the file may be, the likeliest path first. This method waits for nothing. The user
    /// chooses the paths, so root must not open them.
    fn output_paths(&self, _: Stream) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Where else the file may be, if it is at none of [`Self::output_paths`].
    fn ask_for_output_paths(&self, _: Stream, _: &Config) -> Result<OutputFile, SchedulerError> {
        Ok(OutputFile::default())
    }

    /// Whether the scheduler has started this hook as the job's owner, and not as root.
    fn runs_as_owner(&self) -> bool {
        false
    }

    /// Why a fault in this run may be the user's doing rather than the node's.
    fn limit_that_may_cause_faults(&self) -> Option<String> {
        None
    }

    /// Whether the scheduler itself has started this hook, so that a fault is to take the node out of service.
    fn fault_stops_node(&self) -> bool {
        true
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
pub struct Allocation {
    pub gpus: Gpus,
    /// The places where the user may have written a request, strongest first.
    pub requests: Vec<Source>,
    pub notices: Vec<String>,
    /// What the administrator should know about this allocation.
    pub remark: Option<String>,
    /// The scheduler's numbers for its GPUs, where it is known which is which.
    pub numbers: Vec<(GpuRef, u32)>,
    /// The scheduler may give the GPUs to other jobs at the same time.
    pub shared: bool,
    /// The job shares them through the scheduler's own MPS server.
    pub is_mps_client: bool,
    /// The scheduler has set a mode itself, which a job that asks for nothing keeps. Even a job that will
    /// not run must then hold its GPUs, so that its epilog undoes that mode.
    pub mode_is_preset: bool,
    /// The scheduler's numbers for the GPUs, if it may have told the prolog of only some.
    pub partial_view: Option<Vec<u32>>,
    /// The length of the site's own list of the node's GPUs, if the names come from that list.
    pub listed_cards: Option<usize>,
    /// The job's other hosts with GPUs, if they cannot stop a job that their own policy refuses.
    pub other_hosts: Vec<String>,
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
    /// This run has no GPU to change, but must still judge the request.
    NotHere,
}

impl Gpus {
    pub fn named(gpus: Vec<GpuRef>) -> Self {
        if gpus.is_empty() { Self::None } else { Self::Named(gpus) }
    }
}

/// Why an adapter cannot say which job this is, or which GPUs it has.
#[derive(Debug, thiserror::Error)]
pub enum SchedulerError {
    /// The job's own text is the cause, so the job is refused.
    #[error("{0}")]
    UsersDoing(String),
    /// This is doubt, and the job may have no GPUs at all.
    #[error(transparent)]
    Doubt(Box<dyn std::error::Error>),
    /// This is doubt too, but the job certainly has GPUs.
    #[error("cannot tell which GPUs are the job's: {0}")]
    UnknownGpus(Box<dyn std::error::Error>),
    /// The hardware or the driver is the cause, so this is a fault of the node.
    #[error("cannot tell which GPUs are the job's: {0}")]
    Fault(Box<dyn std::error::Error>),
}

impl SchedulerError {
    pub fn doubt(cause: impl Into<Box<dyn std::error::Error>>) -> Self {
        Self::Doubt(cause.into())
    }

    /// Whether the job certainly has GPUs, and only their names are unknown.
    pub fn concerns_gpus(&self) -> bool {
        matches!(self, Self::UnknownGpus(_) | Self::Fault(_))
    }
}

impl From<BadGpuName> for SchedulerError {
    fn from(error: BadGpuName) -> Self {
        Self::UnknownGpus(error.into())
    }
}

impl From<ProgramError> for SchedulerError {
    fn from(error: ProgramError) -> Self {
        match error {
            ProgramError::TooLong => Self::UsersDoing(error.to_string()),
            error => Self::doubt(error),
        }
    }
}
