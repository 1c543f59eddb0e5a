//! `gpumode recover`

use std::path::PathBuf;

use super::{announce, exit_status, print_changes, release};
use crate::cli::RecoverArgs;
use crate::history::Run;
use crate::node::{Leavers, Node, NodeError};
use crate::report::Event;
use crate::scheduler::slurm::controller;
use crate::site::Site;
use crate::{audit, mps};

pub fn run(args: &RecoverArgs, site: &Site) -> u8 {
    let mut report = site.with_node(args.dry_run, |node| Ok(recover(args, site, node)?));
    match site.config.fatal_mistake() {
        Some(mistake) => report.fail(mistake),
        None => report
            .events
            .extend(site.config.mistake.iter().map(|mistake| Event::Remark(mistake.to_string()))),
    }
    let whose = match &args.job {
        Some(id) => format!("job={id}"),
        None if args.all => "jobs=all".to_owned(),
        None => "jobs=stale".to_owned(),
    };
    print_changes(&report, args.dry_run);
    let run = Run { action: "recover", operator: audit::operator(), ..Run::default() };
    announce(site, &run, &whose, &report, args.dry_run);
    exit_status(&report)
}

fn recover(args: &RecoverArgs, site: &Site, node: &Node) -> Result<(), NodeError> {
    if let Some(id) = &args.job {
        return release(site, node, &Leavers::WithId(id));
    }
    if args.all {
        release(site, node, &Leavers::All)?;
    } else {
        let boot_id = node.machine.boot_id()?;
        let holders = site.spool.live_holders(&boot_id);
        let gone = controller::gone(holders, &site.config.slurm, node.deadline);
        release(site, node, &Leavers::Stale(&gone))?;
    }
    node.settle_idle_gpus()?;
    if !node.dry_run {
        site.spool.remove_drafts();
        // `check` cannot test this kind again, so an operator who has mended the cause ends it.
        if site.spool.doubt().is_some_and(|doubt| doubt.variables.is_empty()) {
            site.spool.store_doubt(None)?;
        }
        remove_stray_mps_folders(site, node);
    }
    Ok(())
}

fn remove_stray_mps_folders(site: &Site, node: &Node) {
    // In this order: a prolog stores its record before it makes its folder.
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
