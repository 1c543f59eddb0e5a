//! The command line.

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands;
use crate::node::context::ContextArgs;
use crate::scheduler::HookArgs;

/// Gives each batch job healthy GPUs as it asked for them, puts them back, and reports their use.
///
/// With no command, under Slurm, it is the hook or the health check that Slurm is running.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  gpumode usage --job 42    how well a job has used its GPUs
  gpumode fleet             which of the site's cards need attention
  gpumode setup slurm       how to add gpumode to Slurm"
)]
pub struct Cli {
    #[command(flatten)]
    pub context_args: ContextArgs,
    #[command(subcommand)]
    pub command: Option<Command>,
}

/// The headings in `--help`, each with its commands.
const GROUPS: [(&str, &str); 3] = [
    ("For users", "usage status validate job-env"),
    ("For operators", "fleet check history set recover metrics"),
    ("For setting up", "setup doctor probe features"),
];

impl Cli {
    pub fn read() -> Result<Self, clap::Error> {
        Self::from_arg_matches(&definition().try_get_matches()?)
    }
}

/// The command line, with the commands grouped in its help. clap itself has only one list of them.
pub fn definition() -> clap::Command {
    let command = Cli::command();
    let mut lists = String::new();
    for (readers, names) in GROUPS {
        let heading = command.get_styles().get_header();
        lists += &format!("{heading}{readers}:{heading:#}\n");
        for each in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            lists += &format!("  {:15}{}\n", each.get_name(), each.get_about().unwrap_or_default());
        }
        lists.push('\n');
    }
    let is_listed =
        |name: &str| GROUPS.iter().any(|(_, names)| names.split(' ').any(|it| it == name));
    let shown = command.get_subcommands().filter(|each| !each.is_hide_set());
    let rest = Vec::from_iter(shown.map(|each| each.get_name()).filter(|name| !is_listed(name)));
    lists += &format!(
        "Only a scheduler calls these, and each has its own --help:\n  {}\n\n",
        rest.join(", ")
    );
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{lists}Options:\n{{options}}{{after-help}}"
    ))
}

#[derive(Subcommand)]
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
  gpumode recover --forget 0000:3b:00.0
  gpumode recover --kill --dry-run
  gpumode recover --all --dry-run")]
    Recover(commands::recover::Args),

    /// Restore the GPUs of a scheduler's jobs that are no longer running
    #[command(after_help = "\
Example:
  gpumode sweep --scheduler pbs -- 17.head 18[2].head")]
    Sweep(commands::sweep::Args),

    #[command(hide = true, about = "Close the files that release 0.1.0 has left open to all")]
    CloseFiles,

    /// Pin GPUs' power ceiling or idle mode, until --clear or a reboot
    Set(commands::set::Args),

    /// Print one line on the node's health, and exit as a Nagios plugin does
    Check(commands::check::Args),

    /// Show which of the site's cards and nodes need attention
    Fleet(commands::fleet::Args),

    /// Show what jobs used and what was changed, on this node or the whole site
    History(commands::history::Args),

    /// Show how well a job has used its GPUs: so far, or in the end
    Usage(commands::usage::Args),

    /// Print Prometheus text, for node_exporter's textfile collector
    Metrics(commands::metrics::Args),

    /// Print the variables that a job needs to use its MPS daemon, if it has one
    JobEnv(commands::job_env::Args),

    /// Give a Slurm step its own mode, or return to the job's; the SPANK plugin runs this
    Step(commands::step::Args),

    /// Check a request against the site's policy, or the configuration alone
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

    /// Print the driver's answer to each read, and its time, to send with a report
    Probe(commands::probe::Args),

    /// Print how to wire gpumode into a scheduler, and write the hook files for it
    Setup(commands::setup::Args),
}
