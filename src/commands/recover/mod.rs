//! `gpumode recover`

mod forget;

use std::error::Error;
use std::path::PathBuf;

use super::service::{self, Caller, Steward};
use super::{announce, close_files, ended_holders, exit_status, print_changes, release, verdict};
use crate::gpu::{GpuRef, Mode};
use crate::job::{JobId, Outcome};
use crate::node::context::{ContextArgs, RunContext};
use crate::node::event::Event;
use crate::node::history::{Action, Invocation};
use crate::node::site;
use crate::node::{EndedJobs, Pin, WorkerContext, audit, job_maps, mps};
use crate::os::environment::Environment;

#[derive(clap::Args)]
pub struct Args {
    /// Treat this job as over, as if its epilog had run
    #[arg(long, value_name = "ID", conflicts_with = "all")]
    pub job: Option<JobId>,
    /// Treat every job as over, running or not
    #[arg(long)]
    pub all: bool,
    /// Drop the record, the Xids and the findings of a card that is gone, or has been mended
    #[arg(long, value_name = "GPU", conflicts_with_all = ["job", "all"], value_parser = forget::one_card)]
    pub forget: Option<GpuRef>,
    /// End leftover processes on GPUs that no job holds
    #[arg(long, conflicts_with = "forget")]
    pub kill: bool,
    /// Leave nothing changed: like --all, but also remove every pin, and undo idle_mode
    #[arg(long, conflicts_with_all = ["job", "forget", "at_boot"])]
    pub uninstall: bool,
    /// The node is booting, so leave it drained if it waits for an operator
    #[arg(long, conflicts_with_all = ["job", "all", "forget"])]
    pub at_boot: bool,
    /// Print what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

pub fn run(
    args: &Args,
    context: &mut RunContext,
    context_args: &ContextArgs,
    environment: &Environment,
) -> u8 {
    // What a GPU had before the site's idle_mode is not known, so it gets the driver's own mode.
    if args.uninstall {
        context.config.idle_mode = context.config.idle_mode.and(Some(Mode::Shared));
    }
    let mut report = context.with_node(args.dry_run, |node| {
        recover(args, context, node)?;
        if args.kill { kill_leftovers(node) } else { Ok(()) }
    });
    if report.outcome() == Outcome::Done {
        report.extend(resume_if_well(args, context, context_args, environment));
    }
    match context.config.fatal_mistake() {
        Some(mistake) => report.add(Event::fault(mistake)),
        None => report.extend(context.config.mistake.iter().map(Event::for_admin)),
    }
    if !args.dry_run {
        job_maps::update_all(&mut report, context);
        context.renew_deadline();
        report.extend(close_files::close(context).err().map(Event::for_admin));
    }
    let details = match (&args.job, &args.forget) {
        (Some(id), _) => format!("job={id}"),
        (_, Some(name)) => format!("forget={}", name.label()),
        _ if args.all || args.uninstall => "jobs=all".to_owned(),
        _ => "jobs=stale".to_owned(),
    };
    print_changes(&report, args.dry_run);
    let run = Invocation {
        action: Action::Recover,
        operator: audit::operator(),
        ..Invocation::default()
    };
    announce(context, &run, &details, &report, args.dry_run);
    exit_status(&report)
}

fn recover(args: &Args, context: &RunContext, node: &WorkerContext) -> Result<(), Box<dyn Error>> {
    if let Some(name) = &args.forget {
        return forget::forget(name, context, node);
    }
    if let Some(id) = &args.job {
        return Ok(release(context, node, &EndedJobs::WithId(id))?);
    }
    if args.uninstall {
        release(context, node, &EndedJobs::All)?;
        let pinned = Vec::from_iter(node.records.list()?.into_iter().map(GpuRef::Uuid));
        node.pin(&pinned, Pin::CLEAR, true)?;
    } else if args.all {
        release(context, node, &EndedJobs::All)?;
    } else {
        let boot_id = node.inventory.boot_id()?;
        let on_mig = context.spool.running_mig_jobs(&boot_id).into_iter().map(|job| job.holder);
        let holders = context.spool.live_holders(&boot_id).chain(on_mig);
        let gone = ended_holders(holders.collect(), &context.config, node.deadline);
        release(context, node, &EndedJobs::Stale(&gone))?;
    }
    node.settle_idle_gpus()?;
    if !node.dry_run {
        context.spool.remove_drafts();
        context.spool.remove_unreadable_mig_jobs(context.config.timeout);
        // `check` cannot retest a doubt that has no variables, so the operator's `recover` ends it.
        if context.spool.doubt().is_some_and(|doubt| doubt.variables.is_empty()) {
            context.spool.store_doubt(None)?;
        }
        remove_stray_mps_folders(context, node);
    }
    Ok(())
}

/// No event is a fault, because a scheduler that does not answer changes nothing else.
fn resume_if_well(
    args: &Args,
    context: &mut RunContext,
    context_args: &ContextArgs,
    environment: &Environment,
) -> Vec<Event> {
    let Some(scheduler) = service::scheduler_of_node(context, environment)
        .filter(|_| !args.at_boot || context.may_have_gpus())
    else {
        return Vec::new();
    };
    // The verdict starts the driver, which a node that is in service does not need.
    context.renew_deadline();
    let controller = service::controller(scheduler, context, environment, context.deadline);
    match controller.map(|controller| controller.nodes()) {
        Some(Ok(nodes)) if nodes.iter().any(|node| node.reason.own().is_some()) => {}
        Some(Err(error)) => {
            return vec![Event::for_admin(format!(
                "cannot tell whether the node is drained: {error}"
            ))];
        }
        _ => return Vec::new(),
    }
    context.renew_deadline();
    let expected = context.config.expected_gpus;
    let survey = &mut verdict::take(context, expected);
    let (caller, dry_run) =
        (if args.at_boot { Caller::Boot } else { Caller::Operator }, args.dry_run);
    let account = Steward { context, context_args, environment, scheduler, caller, dry_run }
        .apply(survey, expected);
    if !dry_run {
        site::send_verdict(context, survey, account.reason.clone());
    }
    account.actions.into_iter().chain(account.error).map(Event::for_admin).collect()
}

fn kill_leftovers(node: &WorkerContext) -> Result<(), Box<dyn Error>> {
    // The mistake may be in the very line that exempts a process.
    if node.config.mistake.is_some() {
        return Err("no process is ended while the configuration has a mistake".into());
    }
    Ok(node.kill_leftovers()?)
}

fn remove_stray_mps_folders(context: &RunContext, node: &WorkerContext) {
    // A prolog stores its record before it makes its folder, so the folders are listed first.
    let folders = mps::folder::list(&context.config.mps.folder);
    let daemons = context
        .spool
        .readable_records()
        .flat_map(|record| record.holders)
        .filter_map(|holder| holder.wants.mps);
    let in_use: Vec<PathBuf> = daemons.map(|daemon| daemon.folder).collect();
    let is_stray = |folder: &&PathBuf| !in_use.iter().any(|used| used.starts_with(folder));
    for folder in folders.iter().filter(is_stray) {
        mps::folder::remove_if_unused(folder, node.deadline);
    }
}
