//! `gpumode doctor`

use std::path::PathBuf;

use super::FAILURE;
use crate::cli::SiteArgs;
use crate::doctor::{self, Scope};
use crate::output;
use crate::scheduler::Kind;
use crate::site::Site;

/// Examine this node's installation, and say how to mend what is wrong
///
/// It changes nothing. It exits 1 if it finds an error, and 0 if it finds only warnings.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpumode doctor
  gpumode doctor --scheduler slurm --node gpu017
  gpumode doctor --scheduler torque --home /opt/torque/spool
  gpumode doctor --json")]
pub struct Args {
    /// Whose settings to examine; manual for nobody's [default: those found on this node]
    #[arg(long, value_name = "NAME", ignore_case = true, hide_possible_values = true)]
    scheduler: Option<Kind>,
    /// Where its files are: slurm.conf or its folder, SGE_ROOT, or the folder that has mom_priv
    #[arg(long, value_name = "PATH", requires = "scheduler")]
    home: Option<PathBuf>,
    /// This node's name in the scheduler [default: from the host's name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, site_args: &SiteArgs, site: &mut Site) -> u8 {
    let scope = Scope {
        scheduler: args.scheduler,
        home: args.home.as_deref(),
        node: args.node.as_deref(),
        site_args,
    };
    let diagnosis = doctor::examine(site, &scope);
    if args.json {
        output::print(serde_json::to_string_pretty(&diagnosis).unwrap_or_default());
    } else {
        diagnosis.print();
    }
    if diagnosis.errors == 0 { 0 } else { FAILURE }
}
