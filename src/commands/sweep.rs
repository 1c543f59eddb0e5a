//! `gpumode sweep`

use std::time::{Duration, SystemTime};

use super::{announce, exit_status, release};
use crate::cli::SweepArgs;
use crate::history::Run;
use crate::node::Leavers;
use crate::site::Site;

pub fn run(args: &SweepArgs, site: &Site) -> u8 {
    let scheduler = args.scheduler.name();
    let begun_before = SystemTime::now() - Duration::from_secs(args.grace.into());
    let leavers = Leavers::Unlisted { scheduler, running: &args.running, begun_before };
    let report = site.with_node(false, |node| Ok(release(site, node, &leavers)?));
    // It runs every few minutes, and mostly finds nothing.
    if !report.events.is_empty() {
        let run = Run { action: "sweep", ..Run::default() };
        announce(site, &run, &format!("scheduler={scheduler}"), &report, false);
    }
    exit_status(&report)
}
