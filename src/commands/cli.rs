//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

use crate::commands;
use crate::job::JobId;
use crate::scheduler::Kind;

/// Gives each batch job its NVIDIA GPUs as it asked for them, and puts them back.
///
/// With no command, under Slurm, it is the prolog, epilog or task prolog that Slurm is running.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
In slurm.conf:
  Prolog=/usr/bin/gpumode
  Epilog=/usr/bin/gpumode
  TaskProlog=/usr/bin/gpumode"
)]
pub struct Cli {
    #[command(flatten)]
    pub site: SiteArgs,
    #[command(subcommand)]
    pub command: Option<Command>,
}

impl Cli {
    /// Slurm's own command lines, which run twice for every job. Starting the parser would be a
    /// good part of what a job without GPUs costs.
    pub fn without_command() -> Option<Self> {
        let config = match &Vec::from_iter(std::env::args_os().skip(1))[..] {
            [] => None,
            [option, path] if option == "--config" && Path::new(path).is_absolute() => {
                Some(path.into())
            }
            _ => return None,
        };
        Some(Self { site: SiteArgs { config, simulate: None, verbose: false }, command: None })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct SiteArgs {
    /// Read this configuration instead of /etc/gpumode/config.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Work on a simulated node, with its spool and log, in this folder
    #[arg(long, global = true, value_name = "DIR")]
    pub simulate: Option<PathBuf>,
    /// Explain each step on standard error
    #[arg(long, global = true)]
    pub verbose: bool,
}

// Deferred, so that a job without GPUs does not pay for describing every command.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Record the state of a job's GPUs, and give them what it asked for
    #[command(after_help = "\
Examples:
  gpumode prolog --scheduler slurm
  gpumode prolog --scheduler gridengine -- $job_id $ja_task_id
  gpumode prolog --job 42 --user alice --gpus 0,1 --request gpu_mode=exclusive --dry-run")]
    Prolog(HookArgs),

    /// Put a job's GPUs back
    #[command(after_help = "\
Examples:
  gpumode epilog --scheduler slurm
  gpumode epilog --job 42")]
    Epilog(HookArgs),

    /// Tell a Slurm task what the prolog had to say, and fail if its request was refused
    #[command(after_help = "\
Example, in a TaskProlog script:
  gpumode task-prolog || exit")]
    TaskProlog,

    /// Show each GPU's mode, and who holds it
    #[command(after_help = "\
Examples:
  gpumode status
  gpumode status --json")]
    Status {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },

    /// Restore what is provably stale, and bring idle GPUs to their idle state
    #[command(after_help = "\
Examples:
  gpumode recover
  gpumode recover --job 42
  gpumode recover --all --dry-run")]
    Recover(RecoverArgs),

    /// Restore the GPUs of a scheduler's jobs that are no longer running
    #[command(after_help = "\
Example:
  gpumode sweep --scheduler pbs -- 17.head 18[2].head")]
    Sweep(SweepArgs),

    /// Pin the mode that GPUs have when idle, until --clear or a reboot
    Set(commands::set::Args),

    /// Print one line on the node's health, and exit as a Nagios plugin does
    Check(commands::check::Args),

    /// Show what was changed on this node, for whom, and what their jobs used
    History(commands::history::Args),

    /// Print Prometheus text, for node_exporter's textfile collector
    Metrics(commands::metrics::Args),

    /// Print the variables that a job needs to use its MPS daemon, if it has one
    JobEnv(commands::job_env::Args),

    /// Give a Slurm step its own mode, or return to the job's; the SPANK plugin runs this
    Step(commands::step::Args),

    /// Check a request against the site's policy, with no GPU and no root
    Validate(commands::validate::Args),

    /// Be Grid Engine's job submission verifier, for qsub or for the qmaster
    Jsv(commands::jsv::Args),

    /// Be Torque's submit filter: copy a job's script, and refuse a bad GPU request
    SubmitFilter(commands::submit_filter::Args),

    /// Print the node's GPUs as Slurm features, or make them its active features
    Features(commands::features::Args),

    /// Report the host's GPUs to Grid Engine, as a load sensor
    LoadSensor(commands::load_sensor::Args),

    /// Examine this node's installation, and say how to mend what is wrong
    Doctor(commands::doctor::Args),

    /// Print how to wire gpumode into a scheduler, and write the hook files for it
    Setup(commands::setup::Args),
}

#[derive(Args, Default)]
pub struct HookArgs {
    /// Who is calling [default: as the environment shows, else manual]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub scheduler: Option<Kind>,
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

/// Nothing that a user types may turn into a usage error, which is a node's fault.
pub fn any_bytes() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(|text: OsString| text.to_string_lossy().into_owned())
}

#[derive(Args)]
pub struct SweepArgs {
    /// Whose jobs to sweep
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub scheduler: Kind,
    /// Spare jobs younger than this, which the list may have missed
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub grace: u32,
    /// The ids of the jobs that are running on this node
    #[arg(value_name = "ID")]
    pub running: Vec<String>,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// Treat this job as over, as if its epilog had run
    #[arg(long, value_name = "ID", conflicts_with = "all")]
    pub job: Option<JobId>,
    /// Treat every job as over, running or not
    #[arg(long)]
    pub all: bool,
    /// Print what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}
