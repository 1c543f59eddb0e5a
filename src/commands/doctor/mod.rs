//! `gpumode doctor`

mod diagnosis;
mod driver;
mod health;
mod job_maps;
mod node_files;
mod policy;
mod site;

use std::path::PathBuf;

use super::{FAILURE, verdict};
use crate::node::context::RunContext;
use crate::node::health::{Gate, Settings};
use crate::node::mps::Installation;
use crate::node::usage;
use crate::os::environment::Environment;
use crate::os::output;
use crate::scheduler;
use crate::scheduler::Scheduler;
use crate::scheduler::examine::{Context, ShownCards};
use diagnosis::Diagnosis;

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
    scheduler: Option<&'static Scheduler>,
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

/// `commands` are the names of gpumode's commands.
pub fn run(args: &Args, is_simulated: bool, commands: &[String], context: &mut RunContext) -> u8 {
    // Each examination has its own worker and deadline. So a driver or a server that hangs gives
    // one finding, and hides no other.
    let (environment, mut diagnosis) = (&Environment::capture(), Diagnosis::default());
    diagnosis.add("Configuration and files", context, |context, inventory, findings| {
        node_files::examine(context, findings);
        job_maps::examine(context, &inventory.boot_id().unwrap_or_default(), findings);
        policy::examine(context, findings);
    });
    context.renew_deadline();
    let survey = verdict::show(context);
    diagnosis.add("Driver", context, |context, _, findings| {
        driver::examine(&survey.cards, context.config.expected_gpus, findings)
    });
    let read = &survey.cards;

    let is_whole = read.problem.is_none() && !read.is_confined() && read.uncounted() == 0;
    let are_absent = is_whole && read.driver.is_none();
    let cards = &ShownCards {
        shown: if is_whole { read.gpus.clone() } else { Vec::new() },
        are_absent,
        vendor: read.vendor,
    };
    // A simulated node has none of this computer's schedulers.
    let schedulers = match args.scheduler {
        None if !is_simulated => scheduler::present(&context.config, environment),
        named => Vec::from_iter(named),
    };
    for Scheduler { name, check, .. } in &schedulers {
        let Some(check) = check else { continue };
        diagnosis.add(check.title, context, |context, inventory, findings| {
            let (config, config_path, node_name) =
                (&context.config, &*context.config_path, args.node.as_deref());
            let last_run = &|hook: &str| context.spool.last_run(name, hook);
            let context = Context {
                config,
                config_path,
                node_name,
                environment,
                cards,
                inventory,
                sends_reports: config.table::<usage::Settings>().summary,
                offers_mps: cards.vendor.has_modes() && Installation::if_offered(config).is_some(),
                commands,
                last_run,
                gate_fails_hooks: config.table::<Settings>().gate == Gate::Fail,
            };
            let home = args.home.as_ref().and_then(|home| std::path::absolute(home).ok());
            match home.or_else(|| (check.locate)(config, environment)) {
                Some(home) => (check.examine)(&context, &home, findings),
                None => findings.error(
                    "its files are in none of the usual places",
                    format!("name them with --scheduler {name} --home PATH"),
                ),
            }
        });
    }
    if schedulers.is_empty() {
        diagnosis.add("Scheduler", context, |_, _, findings| {
            findings.warning(
                "no scheduler was found, so nothing shows that jobs run gpumode",
                "name yours with --scheduler NAME and --home PATH",
            );
        });
    }
    diagnosis
        .add("Health", context, |context, _, findings| health::examine(&survey, context, findings));
    if let Some(folder) = context.config.site_dir.clone() {
        diagnosis.add("The site's folder", context, |context, _, findings| {
            site::examine(&folder, context, findings)
        });
    }
    if args.json {
        output::print(serde_json::to_string_pretty(&diagnosis).unwrap_or_default());
    } else {
        diagnosis.print();
    }
    if diagnosis.errors == 0 { 0 } else { FAILURE }
}
