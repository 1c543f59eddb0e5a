//! Slurm, which says everything through a hook's environment. The controller is never asked.

mod autodetect;
mod conf_file;
pub mod controller;
mod devices;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gres;
mod hostlist;
pub mod inspect;
mod layout;
pub mod task;

pub use layout::LayoutError;

use super::{Claim, Kind, Scheduler, SchedulerError, Stage};
use crate::config::Config;
use crate::environment::Environment;
use crate::gpu::Inventory;
use crate::job::Job;

use crate::report::Outcome;
use crate::request::{Key, Source, Syntax};

/// Where requests arrive, strongest first, and what users know each place as.
const REQUESTS: [(&str, &str, Syntax); 6] = [
    ("SPANK_GPU_CMODE", "--gpu_cmode", Syntax::Values(Key::Mode)),
    ("SPANK_GPU_POWER", "--gpu-power", Syntax::Values(Key::Power)),
    ("SPANK_GPU_MPS", "--gpu-mps", Syntax::Values(Key::Mps)),
    ("SLURM_JOB_EXTRA", "--extra", Syntax::FreeText),
    ("SLURM_JOB_COMMENT", "--comment", Syntax::FreeText),
    ("SLURM_JOB_CONSTRAINTS", "--constraint", Syntax::Features),
];

/// Which of its hooks Slurm is running. It passes no arguments, so this is the only way to tell.
pub enum Context {
    Node(Stage),
    TaskProlog,
    /// On the controller, in srun or after a task, where there is nothing to do.
    Other,
}

impl Context {
    pub fn of(environment: &Environment) -> Option<Self> {
        Some(match environment.text("SLURM_SCRIPT_CONTEXT")?.as_str() {
            "prolog_slurmd" => Self::Node(Stage::Prolog),
            "epilog_slurmd" => Self::Node(Stage::Epilog),
            "prolog_task" => Self::TaskProlog,
            _ => Self::Other,
        })
    }
}

pub struct Slurm<'a> {
    pub environment: &'a Environment,
}

impl Scheduler for Slurm<'_> {
    /// Each array task and heterogeneous component has an id of its own. A requeued job keeps
    /// its id, and its restart count is no help: it rises between a prolog and its epilog.
    fn job(&self) -> Result<Job, SchedulerError> {
        let environment = self.environment;
        let id = environment.text("SLURM_JOB_ID").ok_or_else(|| {
            SchedulerError::Usage("SLURM_JOB_ID is not set: this is not a Slurm hook".to_owned())
        })?;
        Ok(Job {
            leader: environment.text("SLURM_HET_JOB_ID").and_then(|id| id.parse().ok()),
            user: environment.text("SLURM_JOB_USER"),
            uid: environment.number("SLURM_JOB_UID"),
            gid: environment.number("SLURM_JOB_GID"),
            queue: environment.text("SLURM_JOB_PARTITION"),
            slurm_conf: environment.path("SLURM_CONF").filter(|path| path.to_str().is_some()),
            ..Kind::Slurm.job(&id)?
        })
    }

    fn may_have_gpus(&self) -> bool {
        self.environment.has("SLURM_JOB_GPUS")
    }

    fn claim(&self, config: &Config, node: &dyn Inventory) -> Result<Claim, SchedulerError> {
        let source = |(variable, name, syntax)| {
            Some(Source::new(name, syntax, self.environment.text(variable)?))
        };
        let requests = REQUESTS.into_iter().filter_map(source).collect();
        Ok(Claim { requests, ..layout::claim(self.environment, &config.slurm.gpu_order, node)? })
    }

    fn needs_notes(&self) -> bool {
        true
    }

    /// Any failure drains the node, so a refusal is left to the task prolog.
    fn exit_status(&self, outcome: Outcome) -> u8 {
        match outcome {
            Outcome::Done | Outcome::Refused => 0,
            Outcome::Fault | Outcome::Shortage => 1,
        }
    }
}
