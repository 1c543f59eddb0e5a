//! The adapter for Slurm, which describes a job through a hook's environment.

mod all_types;
mod amd;
mod arrays;
mod autodetect;
mod cgroup;
mod conf_file;
pub mod confinement;
mod control;
mod controller;
mod count;
mod defaults;
mod devices;
mod doctor;
pub mod features;
mod few_cards;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gres;
mod inspect;
mod job_gpus;
mod job_name;
mod layout;
mod layout_error;
mod live_jobs;
mod output_file;
mod programs;
mod release;
mod settings;
mod setup;
pub mod submit;
pub mod task;

use std::path::PathBuf;

pub use settings::{GpuOrder, Settings};

use super::{Adapter, Allocation, OutputFile, Scheduler, SchedulerError, Stage, Stream};
use crate::config::{Config, TableParser};
use crate::gpu::Inventory;
use crate::job::request::{Source, Syntax};
use crate::job::{Job, JobOnNode, Outcome, Run};
use crate::os::confinement::Confinement;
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
    enclosing_job: |environment| environment.text("SLURM_JOB_ID"),
    array_tasks: arrays::tasks,
    control: super::control::Control::IsTold(control::connect),
    job_in_cgroup: cgroup::job_in,
    task_starter: Some("slurmstepd"),
    check: Some(doctor::CHECK),
    setup: Some(setup::SETUP),
    complete_job: defaults::complete,
    count_gpus: Some(count::compare),
};

/// The places where a job's request arrives, strongest first. Each place has a variable in a
/// prolog, a field in gpumode.lua, and an option by which users know the place.
const REQUESTS: [(Option<&str>, &str, &str, Syntax); Key::ALL.len() + 4] = [
    (Some("SPANK_GPU_CMODE"), "mode", "--gpu_cmode", Syntax::Values(Key::Mode)),
    (Some("SPANK_GPU_POWER"), "power", "--gpu-power", Syntax::Values(Key::Power)),
    (Some("SPANK_GPU_MPS"), "mps", "--gpu-mps", Syntax::Values(Key::Mps)),
    (Some("SLURM_JOB_EXTRA"), "extra", "--extra", Syntax::FreeText),
    (Some("SLURM_JOB_COMMENT"), "comment", "--comment", Syntax::FreeText),
    (None, "prefer", "--prefer", Syntax::Features),
    (Some("SLURM_JOB_CONSTRAINTS"), "features", "--constraint", Syntax::Features),
];

/// The hook that Slurm is running. Slurm passes no arguments, so only a variable tells.
pub enum ScriptContext {
    Node(Stage),
    TaskProlog,
    /// A hook on the controller, in srun or after a task has nothing to do.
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

/// Whether slurmd has started this process as its HealthCheckProgram, which gets nothing but the node's name.
pub fn is_health_check(environment: &Environment) -> bool {
    environment.has("SLURMD_NODENAME") && !environment.is_defined("SLURM_JOB_ID")
}

/// The run that a hook or a task belongs to. Slurm gives the start time from 23.02 on, and the
/// SLUID from 25.11 on.
pub fn run_of(environment: &Environment) -> Run {
    Run {
        started: environment.text("SLURM_JOB_START_TIME").and_then(|time| time.parse().ok()),
        serial: environment.text("SLURM_JOB_SLUID").as_deref().and_then(cgroup::serial_of),
    }
}

struct Slurm<'a> {
    environment: &'a Environment,
}

impl Adapter for Slurm<'_> {
    /// Each array task and heterogeneous component has an id of its own. A requeued job keeps its
    /// id. The restart count is no help, because it rises between a prolog and its epilog.
    fn job(&self) -> Result<Job, SchedulerError> {
        let environment = self.environment;
        let id = environment.text("SLURM_JOB_ID").ok_or_else(|| {
            SchedulerError::doubt("SLURM_JOB_ID is not set: this is not a Slurm hook")
        })?;
        Ok(Job {
            run: run_of(environment),
            restarts: environment.number("SLURM_JOB_RESTART_COUNT"),
            nodes: environment.number("SLURM_JOB_NUM_NODES"),
            node_name: environment.text("SLURMD_NODENAME"),
            leader: environment.text("SLURM_HET_JOB_ID").and_then(|id| id.parse().ok()),
            user: environment.text("SLURM_JOB_USER"),
            uid: environment.number("SLURM_JOB_UID"),
            gid: environment.number("SLURM_JOB_GID"),
            queue: environment.text("SLURM_JOB_PARTITION"),
            // Before 24.11, Slurm writes "(null)" for a job without an account.
            account: environment.text("SLURM_JOB_ACCOUNT").filter(|account| account != "(null)"),
            qos: environment.text("SLURM_JOB_QOS"),
            cluster: environment.path("SLURM_CONF").filter(|path| path.to_str().is_some()),
            cluster_name: environment.text("SLURM_CLUSTER_NAME"),
            ..SCHEDULER.job(&id)?
        })
    }

    fn node_name(&self) -> Option<String> {
        self.environment.text("SLURMD_NODENAME")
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
        let order = &config.table::<Settings>().gpu_order;
        // Nothing else tells a job with the gres `mps` from one with a shard or a whole GPU.
        let is_mps_client = self.environment.has("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
        Ok(Allocation {
            requests,
            is_mps_client,
            ..layout::allocation(self.environment, order, inventory)?
        })
    }

    fn whole_allocation(
        &self,
        config: &Config,
        inventory: &Inventory,
        deadline: Deadline,
    ) -> Result<Allocation, SchedulerError> {
        let told = self.allocation(config, inventory)?;
        all_types::complete(told, &self.job()?, self.environment, config, inventory, deadline)
    }

    fn known_requests(&self, _: &Config) -> Option<Vec<Source>> {
        let source = |(variable, _, option, syntax): (Option<_>, _, _, _)| {
            Some(Source::new(option, syntax, self.environment.text(variable?)?))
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

    fn mps_confinement(&self, _: &Config) -> Result<Confinement, Box<dyn std::error::Error>> {
        confinement::for_daemon(self.environment)
    }

    fn keeps_gpus_when_refused(&self) -> bool {
        true
    }

    fn needs_notes(&self) -> bool {
        true
    }

    fn has_output_files(&self) -> bool {
        output_file::is_batch_job(self.environment)
    }

    fn output_paths(&self, stream: Stream) -> Vec<PathBuf> {
        output_file::guess(stream, self.environment)
    }

    fn ask_for_output_paths(
        &self,
        stream: Stream,
        config: &Config,
    ) -> Result<OutputFile, SchedulerError> {
        output_file::ask_controller(stream, self.environment, config)
    }

    /// Under `PrologFlags=RunInJob`, one thread of Slurm 24.11's slurmstepd takes the user's ids to
    /// tidy up after X11, while another starts the epilog. That epilog cannot become root again.
    fn runs_as_owner(&self) -> bool {
        let own = Some(nix::unistd::geteuid()).filter(|uid| !uid.is_root());
        matches!(ScriptContext::of(self.environment), Some(ScriptContext::Node(_)))
            && own.is_some_and(|uid| self.environment.number("SLURM_JOB_UID") == Some(uid.as_raw()))
    }

    /// A hook that a person runs inside a job fails nothing.
    fn fault_stops_node(&self) -> bool {
        matches!(ScriptContext::of(self.environment), Some(ScriptContext::Node(_)))
            && self.environment.has("SLURMD_NODENAME")
    }

    /// Any failure drains the node, so a refusal is left to the task prolog.
    fn exit_status(&self, outcome: Outcome) -> u8 {
        match outcome {
            Outcome::Done | Outcome::Refused => 0,
            Outcome::Fault | Outcome::Shortage => 1,
        }
    }
}
