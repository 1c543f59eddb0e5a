//! All that is known about each scheduler, one folder each.

mod adapter;
pub mod cgroup;
pub mod control;
pub mod examine;
pub mod gridengine;
mod manual;
mod mom;
mod numbering;
pub mod pbs;
mod queues;
pub mod setup;
pub mod slurm;
pub mod torque;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValue;

pub use adapter::{Adapter, Allocation, Gpus, OutputFile, SchedulerError, Stage, Stream};

use crate::config::{Config, TableParser};
use crate::gpu::GpuFacts;
use crate::job::policy::SitePolicy;
use crate::job::submission::Submission;
use crate::job::{Job, JobInCgroup, JobOnNode};
use crate::os::environment::Environment;
use crate::os::text::{self, any_bytes};
use crate::os::worker::Deadline;
use control::Control;
use examine::SchedulerCheck;
use setup::Setup;

/// Every scheduler, in the order in which they are detected. Grid Engine comes first, since its
/// users can put the other schedulers' variables into a root hook's environment.
pub const ALL: [&Scheduler; 5] = [
    &gridengine::SCHEDULER,
    &slurm::SCHEDULER,
    &pbs::SCHEDULER,
    &torque::SCHEDULER,
    &manual::SCHEDULER,
];

pub struct Scheduler {
    /// The name in `--scheduler`, the spool and the log.
    pub name: &'static str,
    /// The scheduler's line in `--help`.
    pub help: &'static str,
    /// The scheduler takes these options of [`HookArgs`]. `--` stands for its own arguments.
    pub options: &'static [&'static str],
    /// Whether this is the scheduler that started a hook.
    pub is_calling: fn(&HookArgs, &Environment) -> bool,
    pub adapter: for<'a> fn(Stage, &'a HookArgs, &'a Environment) -> Box<dyn Adapter + 'a>,
    pub tables: &'static [TableParser],
    /// Those of the jobs that the scheduler reports as no longer on this node.
    pub ended_jobs: fn(Vec<JobOnNode>, &Config, Deadline) -> Vec<JobOnNode>,
    /// The id of the job that a user's command runs in, from the job's environment.
    pub enclosing_job: fn(&Environment) -> Option<String>,
    /// The tasks of the named jobs, if the scheduler's ids do not show which array a task is in.
    pub array_tasks: fn(&[&str], &Config, &Environment, Deadline) -> ArrayTasks,
    pub control: Control,
    /// The job that a cgroup belongs to, from the folders of the cgroup's path.
    pub job_in_cgroup: fn(&[&str]) -> Option<JobInCgroup>,
    /// The name of the program that is the parent of a job's tasks for as long as they run.
    pub task_starter: Option<&'static str>,
    pub check: Option<SchedulerCheck>,
    pub setup: Option<Setup>,
    /// Fills in the queue, account and QOS that the scheduler gives a job which names none.
    pub complete_job: fn(&mut Submission, &Defaults) -> Result<(), String>,
    /// Compares the node's cards with the scheduler's own files, which are at the path.
    pub count_gpus: Option<CountGpus>,
}

type CountGpus = fn(&Path, &Environment, &[GpuFacts]) -> Option<GpuCount>;

/// What a scheduler needs to look up a job's defaults.
pub struct Defaults<'a> {
    pub config: &'a Config,
    pub environment: &'a Environment,
    pub policy: &'a SitePolicy,
    /// Where the scheduler's files are.
    pub home: &'a Path,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct GpuCount {
    pub shown: usize,
    pub expected: usize,
}

#[derive(Default)]
pub struct ArrayTasks {
    /// The tasks' own ids, each with its name in the array, such as `42_3`.
    pub ids: BTreeMap<String, Option<String>>,
    /// Why some tasks may be missing.
    pub gap: Option<String>,
}

#[derive(clap::Args, Default)]
pub struct HookArgs {
    /// Who is calling [default: as the environment shows, else manual]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub scheduler: Option<&'static Scheduler>,
    /// Print the job's GPUs and what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// The job's id
    #[arg(long, value_name = "ID", help_heading = MANUAL)]
    pub job: Option<String>,
    /// The job's owner
    #[arg(long, value_name = "NAME", help_heading = MANUAL, value_parser = any_bytes())]
    pub user: Option<String>,
    /// The job's queue or partition, for the policy
    #[arg(long, value_name = "NAME", help_heading = MANUAL, visible_alias = "partition")]
    pub queue: Option<String>,
    /// The job's account or project, for the policy
    #[arg(long, value_name = "NAME", help_heading = MANUAL, value_parser = any_bytes())]
    pub account: Option<String>,
    /// The job's GPUs: NVML indexes, UUIDs, PCI ids, /dev/nvidiaN, ranges or all
    #[arg(long, value_name = "LIST", help_heading = MANUAL)]
    pub gpus: Option<String>,
    /// What the user asked for, such as gpu_mode=exclusive
    #[arg(long, value_name = "TEXT", help_heading = MANUAL, value_parser = any_bytes(), allow_hyphen_values = true)]
    pub request: Option<String>,
    /// Read where the job's chunks are, as JSON, from standard input
    #[arg(long, help_heading = PBS)]
    pub placement: bool,
    /// Only accept or refuse the request, before the job has GPUs
    #[arg(long, help_heading = PBS)]
    pub judge_only: bool,

    /// The scheduler's own arguments
    #[arg(last = true, value_parser = any_bytes())]
    pub arguments: Vec<String>,
}

const MANUAL: &str = "Describing the job";
const PBS: &str = "For the PBS hook";

pub fn named(name: &str) -> Option<&'static Scheduler> {
    ALL.into_iter().find(|scheduler| scheduler.name.eq_ignore_ascii_case(name))
}

/// The schedulers that the environment shows, or else those that are installed.
pub fn present(config: &Config, environment: &Environment) -> Vec<&'static Scheduler> {
    let is_shown = |each: &&Scheduler| {
        each.check.as_ref().is_some_and(|check| environment.has(check.variable))
    };
    let mut found = Vec::from_iter(ALL.into_iter().filter(is_shown));
    if found.is_empty() {
        found.extend(ALL.into_iter().filter(|each| each.home(config, environment).is_some()));
    }
    found
}

pub fn table_parsers() -> Vec<TableParser> {
    ALL.iter().flat_map(|scheduler| scheduler.tables).copied().collect()
}

impl HookArgs {
    /// The scheduler that the command line names, or else the one that the environment shows.
    pub fn caller(&self, environment: &Environment) -> &'static Scheduler {
        // `--job` describes a job, whatever job the command happens to run in.
        let is_calling = |scheduler: &&Scheduler| {
            (self.job.is_none() || scheduler.options.contains(&"--job"))
                && (scheduler.is_calling)(self, environment)
        };
        self.scheduler.or_else(|| ALL.into_iter().find(is_calling)).unwrap_or(&manual::SCHEDULER)
    }

    /// A complaint about the first option that `scheduler` would otherwise ignore.
    pub fn misplaced_option(&self, scheduler: &Scheduler) -> Option<String> {
        let given = [
            ("--job", self.job.is_some()),
            ("--user", self.user.is_some()),
            ("--queue", self.queue.is_some()),
            ("--account", self.account.is_some()),
            ("--request", self.request.is_some()),
            ("--gpus", self.gpus.is_some()),
            ("--placement", self.placement),
            ("--judge-only", self.judge_only),
            ("--", !self.arguments.is_empty()),
        ];
        let (option, _) = given
            .iter()
            .find(|(option, is_given)| *is_given && !scheduler.options.contains(option))?;
        let takers = ALL.iter().rev().filter(|taker| taker.options.contains(option));
        let takers = text::choices(&Vec::from_iter(takers.map(|taker| taker.name)));
        let option = if *option == "--" { "an argument after --" } else { option };
        Some(format!("{option} is for --scheduler {takers}, not {}", scheduler.name))
    }
}

impl Scheduler {
    /// Where the scheduler's files are, if they are where they usually are.
    pub fn home(&self, config: &Config, environment: &Environment) -> Option<PathBuf> {
        (self.check.as_ref()?.locate)(config, environment)
    }

    /// A job of which only the id is known.
    fn job(&self, id: &str) -> Result<Job, SchedulerError> {
        Ok(Job::new(self.name, id.parse().map_err(SchedulerError::doubt)?))
    }

    /// The job that --job, --user, --queue and --account describe.
    fn described_job(&self, args: &HookArgs) -> Result<Job, SchedulerError> {
        let no_job = "no job: give --job ID, or run this from a scheduler's prolog or epilog";
        let id = args.job.as_deref().ok_or_else(|| SchedulerError::doubt(no_job))?;
        let (user, queue, account) = (args.user.clone(), args.queue.clone(), args.account.clone());
        Ok(Job { user, queue, account, ..self.job(id)? })
    }
}

impl clap::ValueEnum for &'static Scheduler {
    fn value_variants<'a>() -> &'a [Self] {
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.help))
    }
}
