//! `gpumode recover`

mod forget;
mod resume;

use std::error::Error;
use std::path::PathBuf;

use super::{announce, ended_holders, exit_status, print_changes, release};
use crate::gpu::GpuRef;
use crate::job::{JobId, Outcome};
use crate::node::history::Run;
use crate::node::report::Event;
use crate::node::site::Site;
use crate::node::{EndedJobs, Node, audit, job_maps, mps};
use crate::os::environment::Environment;

#[derive(clap::Args)]
pub struct Args {
    /// Treat this job as over, as if its epilog had run
    #[arg(long, value_name = "ID", conflicts_with = "all")]
    pub job: Option<JobId>,
    /// Treat every job as over, running or not
    #[arg(long)]
    pub all: bool,
    /// Drop the record and the past Xids of a card that is gone, or has been reset
    #[arg(long, value_name = "GPU", conflicts_with_all = ["job", "all"], value_parser = forget::one_card)]
    pub forget: Option<GpuRef>,
    /// End leftover processes on GPUs that no job holds
    #[arg(long, conflicts_with = "forget")]
    pub kill: bool,
    /// Print what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

pub fn run(args: &Args, site: &mut Site, environment: &Environment) -> u8 {
    let mut report = site.with_node(args.dry_run, |node| {
        recover(args, site, node)?;
        if args.kill { kill_leftovers(node) } else { Ok(()) }
    });
    if report.outcome() == Outcome::Done {
        report.events.extend(resume::if_well(site, environment, args.dry_run));
    }
    match site.config.fatal_mistake() {
        Some(mistake) => report.fail(mistake),
        None => report
            .events
            .extend(site.config.mistake.iter().map(|mistake| Event::Remark(mistake.to_string()))),
    }
    if !args.dry_run {
        job_maps::update_all(&mut report, site);
    }
    let details = match (&args.job, &args.forget) {
        (Some(id), _) => format!("job={id}"),
        (_, Some(name)) => format!("forget={}", name.label()),
        _ if args.all => "jobs=all".to_owned(),
        _ => "jobs=stale".to_owned(),
    };
    print_changes(&report, args.dry_run);
    let run = Run { action: "recover", operator: audit::operator(), ..Run::default() };
    announce(site, &run, &details, &report, args.dry_run);
    exit_status(&report)
}

fn recover(args: &Args, site: &Site, node: &Node) -> Result<(), Box<dyn Error>> {
    if let Some(name) = &args.forget {
        return forget::forget(name, site, node);
    }
    if let Some(id) = &args.job {
        return Ok(release(site, node, &EndedJobs::WithId(id))?);
    }
    if args.all {
        release(site, node, &EndedJobs::All)?;
    } else {
        let boot_id = node.inventory.boot_id()?;
        let on_mig = site.spool.running_mig_jobs(&boot_id).into_iter().map(|job| job.holder);
        let holders = site.spool.live_holders(&boot_id).chain(on_mig);
        let gone = ended_holders(holders.collect(), &site.config, node.deadline);
        release(site, node, &EndedJobs::Stale(&gone))?;
    }
    node.settle_idle_gpus()?;
    if !node.dry_run {
        site.spool.remove_drafts();
        site.spool.remove_unreadable_mig_jobs(site.config.timeout);
        // `check` cannot retest a doubt that has no variables, so the operator's `recover` ends it.
        if site.spool.doubt().is_some_and(|doubt| doubt.variables.is_empty()) {
            site.spool.store_doubt(None)?;
        }
        remove_stray_mps_folders(site, node);
    }
    Ok(())
}

fn kill_leftovers(node: &Node) -> Result<(), Box<dyn Error>> {
    // The mistake may be in the very line that exempts a process.
    if node.config.mistake.is_some() {
        return Err("no process is ended while the configuration has a mistake".into());
    }
    Ok(node.kill_leftovers()?)
}

fn remove_stray_mps_folders(site: &Site, node: &Node) {
    // A prolog stores its record before it makes its folder, so the folders are listed first.
    let folders = mps::folder::list(&site.config.mps.folder);
    let daemons = site
        .spool
        .readable_records()
        .flat_map(|record| record.holders)
        .filter_map(|holder| holder.wants.mps);
    let in_use: Vec<PathBuf> = daemons.map(|daemon| daemon.folder).collect();
    for folder in folders.iter().filter(|folder| !in_use.contains(folder)) {
        mps::folder::remove_if_unused(folder, node.deadline);
    }
}
