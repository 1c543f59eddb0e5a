//! Slurm, which says everything through a hook's environment.

pub mod all_types;
mod autodetect;
mod conf_file;
mod controller;
mod devices;
mod doctor;
pub mod features;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gres;
mod hostlist;
mod inspect;
mod layout;
mod layout_error;
mod live_jobs;
pub mod namespace;
mod settings;
mod setup;
pub mod submit;
pub mod task;

pub use settings::{GpuOrder, Settings};

use super::{Adapter, Allocation, Scheduler, SchedulerError, Stage};
use crate::config::{Config, TableParser};
use crate::gpu::Inventory;
use crate::job::request::{Source, Syntax};
use crate::job::{Job, JobOnNode, Outcome, Run};
use crate::os::environment::Environment;
use crate::os::worker::Deadline;
use crate::setting::Key;
use features::settings::Features;

pub const SCHEDULER: Scheduler = Scheduler {
    name: "slurm",
    help: "Reads the environment of a Prolog or Epilog",
    options: &[],
    is_calling: |_, environment| environment.is_defined("SLURM_JOB_ID"),
    adapter: |_, _, environment| Box::new(Slurm { environment }),
    tables: &[TableParser::of::<Settings>("slurm"), TableParser::of::<Features>("features")],
    ended_jobs: controller::ended,
    check: Some(doctor::CHECK),
    setup: Some(setup::SETUP),
};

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
pub enum ScriptContext {
    Node(Stage),
    TaskProlog,
    /// On the controller, in srun or after a task, where there is nothing to do.
    Other,
}

impl ScriptContext {
    pub fn of(environment: &Environment) -> Option<Self> {
        Some(match environment.text("SLURM_SCRIPT_CONTEXT")?.as_str() {
            "prolog_slurmd" => Self::Node(Stage::Prolog),
            "epilog_slurmd" => Self::Node(Stage::Epilog),
            "prolog_task" => Self::TaskProlog,
            _ => Self::Other,
        })
    }
}

/// The run that a hook or a task belongs to. Slurm gives the start time from 23.02 on, and the
/// SLUID from 25.11 on.
pub fn run_of(environment: &Environment) -> Run {
    // A SLUID is an `s` and a number in Crockford's base 32. A requeue gives a higher one.
    let number = |sluid: String| {
        sluid.strip_prefix('s')?.chars().try_fold(0u64, |number, digit| {
            let digit = "0123456789ABCDEFGHJKMNPQRSTVWXYZ".find(digit)?;
            number.checked_mul(32)?.checked_add(digit as u64)
        })
    };
    Run {
        started: environment.text("SLURM_JOB_START_TIME").and_then(|time| time.parse().ok()),
        serial: environment.text("SLURM_JOB_SLUID").and_then(number),
    }
}

pub struct Slurm<'a> {
    pub environment: &'a Environment,
}

impl Adapter for Slurm<'_> {
    /// Each array task and heterogeneous component has an id of its own. A requeued job keeps
    /// its id, and its restart count is no help: it rises between a prolog and its epilog.
    fn job(&self) -> Result<Job, SchedulerError> {
        let environment = self.environment;
        let id = environment.text("SLURM_JOB_ID").ok_or_else(|| {
            SchedulerError::doubt("SLURM_JOB_ID is not set: this is not a Slurm hook")
        })?;
        Ok(Job {
            run: run_of(environment),
            node_name: environment.text("SLURMD_NODENAME"),
            leader: environment.text("SLURM_HET_JOB_ID").and_then(|id| id.parse().ok()),
            user: environment.text("SLURM_JOB_USER"),
            uid: environment.number("SLURM_JOB_UID"),
            gid: environment.number("SLURM_JOB_GID"),
            queue: environment.text("SLURM_JOB_PARTITION"),
            cluster: environment.path("SLURM_CONF").filter(|path| path.to_str().is_some()),
            ..SCHEDULER.job(&id)?
        })
    }

    fn may_have_gpus(&self) -> bool {
        self.environment.has("SLURM_JOB_GPUS")
    }

    fn allocation(
        &self,
        config: &Config,
        inventory: &Inventory,
    ) -> Result<Allocation, SchedulerError> {
        let requests = self.known_requests(config).unwrap_or_default();
        Ok(Allocation {
            requests,
            ..layout::allocation(
                self.environment,
                &config.table::<Settings>().gpu_order,
                inventory,
            )?
        })
    }

    fn known_requests(&self, _: &Config) -> Option<Vec<Source>> {
        let source = |(variable, name, syntax)| {
            Some(Source::new(name, syntax, self.environment.text(variable)?))
        };
        Some(REQUESTS.into_iter().filter_map(source).collect())
    }

    fn allocation_variables(&self) -> Vec<(String, String)> {
        let with_value = |name: &str| Some((name.to_owned(), self.environment.text(name)?));
        layout::VARIABLES.into_iter().filter_map(with_value).collect()
    }

    fn ended_jobs(
        &self,
        jobs: Vec<JobOnNode>,
        config: &Config,
        deadline: Deadline,
    ) -> Vec<JobOnNode> {
        controller::ended(live_jobs::worth_asking_about(jobs), config, deadline)
    }

    fn mps_obstacle(&self) -> Option<String> {
        namespace::has_private_shm(self.environment)?.then(|| namespace::PRIVATE_MEMORY.to_owned())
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
