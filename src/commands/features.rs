//! `gpumode features`

use std::error::Error;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{FAILURE, verdict};
use crate::gpu::GpuFacts;
use crate::node::context::{ContextArgs, RunContext};
use crate::node::survey::{Survey, Trouble};
use crate::os::environment::Environment;
use crate::os::host::NodeName;
use crate::os::output;
use crate::os::syslog::Severity;
use crate::os::worker::Deadline;
use crate::scheduler::slurm::features::scontrol::Scontrol;
use crate::scheduler::slurm::features::settings::Features;
use crate::scheduler::slurm::features::{conf_lines, list};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  gpumode features
  gpumode features --slurm-conf
  gpumode features --gres-conf
  gpumode features --apply --dry-run")]
pub struct Args {
    /// Give Slurm the features, and the weight if features.weight_mask is set
    #[arg(long, group = "action")]
    apply: bool,
    /// Print the node's NodeName= line for slurm.conf
    #[arg(long, group = "action")]
    slurm_conf: bool,
    /// Print the node's lines for gres.conf
    #[arg(long, group = "action")]
    gres_conf: bool,
    /// Print the node's weight
    #[arg(long, group = "action")]
    weight: bool,
    /// With --apply, print what would change, and change nothing
    #[arg(long, requires = "apply", conflicts_with_all = ["slurm_conf", "gres_conf", "weight"])]
    dry_run: bool,
    /// The node's name in Slurm [default: SLURMD_NODENAME, else the short host name]
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
}

#[derive(Debug, thiserror::Error)]
#[error("a simulated node is not applied to the real Slurm; set features.scontrol to allow it")]
struct Simulated;

#[derive(Serialize, Deserialize)]
enum Step {
    Changed(Vec<String>),
    Failed(String),
}

pub fn run(args: &Args, context_args: &ContextArgs, context: &mut RunContext) -> u8 {
    let done = match context.config_error.take() {
        Some(error) => Err(error.into()),
        None if !args.apply => print(args, context),
        None if context_args.simulate.is_some()
            && context.config.table::<Features>().scontrol.is_none() =>
        {
            Err(Simulated.into())
        }
        None => apply(args, context),
    };
    let Err(error) = done else { return 0 };
    if args.apply && !args.dry_run {
        context.syslog.write(Severity::Error, &format!("features outcome=fault | {error}"));
    }
    output::complain(error);
    FAILURE
}

fn print(args: &Args, context: &RunContext) -> Result<(), Box<dyn Error>> {
    let (config, expected) = (&context.config, context.config.expected_gpus);
    // The lines that describe the node must list a sick card too, whatever Slurm's files say now.
    let is_description = args.slurm_conf || args.gres_conf || args.weight;
    let survey = match is_description {
        true => Survey::take(context, expected),
        false => verdict::take(context, expected),
    };
    if let Some(trouble) = if is_description { survey.gap() } else { survey.trouble() } {
        return Err(trouble.into());
    }
    survey.findings.iter().for_each(output::complain);
    let gpus = &survey.cards.gpus;
    if args.slurm_conf {
        output::print(conf_lines::slurm_conf(&node_name(args)?, gpus, config));
    } else if args.gres_conf {
        conf_lines::gres_conf(&node_name(args)?, gpus)?.into_iter().for_each(output::print);
    } else if args.weight {
        output::print(
            config.table::<Features>().weight_mask.clone().unwrap_or_default().weigh(gpus),
        );
    } else if !gpus.is_empty() {
        output::print(list::of(gpus, config).join(","));
    }
    Ok(())
}

fn apply(args: &Args, context: &mut RunContext) -> Result<(), Box<dyn Error>> {
    let node = node_name(args)?;
    // A driver that hangs must leave time to tell the controller.
    let whole_run = context.deadline;
    context.deadline = Deadline::after(Instant::now(), context.config.timeout * 3 / 4);
    let survey = verdict::take(context, context.config.expected_gpus);
    context.deadline = whole_run;
    match survey.trouble() {
        None => tell_slurm(context, &node, Some(&survey.cards.gpus), args.dry_run),
        Some(Trouble::Confined) => Err(Trouble::Confined.into()),
        Some(trouble) => Err(match tell_slurm(context, &node, None, args.dry_run) {
            Ok(()) => format!("{node} offers no GPU features: {trouble}").into(),
            Err(error) => format!("{trouble}; and cannot withdraw the features: {error}").into(),
        }),
    }
}

fn tell_slurm(
    context: &RunContext,
    node: &NodeName,
    gpus: Option<&[GpuFacts]>,
    dry_run: bool,
) -> Result<(), Box<dyn Error>> {
    let scontrol = Scontrol::new(node, &context.config, Environment::capture().path("SLURM_CONF"));
    let (steps, finished) = context.with_inventory(|_, steps| {
        let changed = scontrol.plan(gpus).and_then(|changes| {
            if !dry_run && !changes.is_empty() {
                scontrol.update(&changes, gpus)?;
            }
            Ok(changes)
        });
        steps.send(changed.map_or_else(|error| Step::Failed(error.to_string()), Step::Changed));
    });
    for step in steps {
        match step {
            Step::Failed(cause) => return Err(cause.into()),
            Step::Changed(changes) if changes.is_empty() => output::print("Nothing to do."),
            Step::Changed(changes) => {
                let line = format!("NodeName={node} {}", changes.join(" "));
                if !dry_run {
                    context.syslog.write(Severity::Notice, &format!("features {line}"));
                }
                output::print(line);
            }
        }
    }
    Ok(finished?)
}

fn node_name(args: &Args) -> Result<NodeName, Box<dyn Error>> {
    Ok(match (&args.node, Environment::capture().text("SLURMD_NODENAME")) {
        (Some(name), _) => name.clone(),
        (None, Some(name)) => name.parse()?,
        (None, None) => NodeName::of_this_host()?.without_domain(),
    })
}
