//! `gpumode sweep`

use std::time::{Duration, SystemTime};

use super::{FAILURE, announce};
use crate::cli::SweepArgs;
use crate::node::Leavers;
use crate::report::Outcome;
use crate::site::Site;

pub fn run(args: &SweepArgs, site: &Site) -> u8 {
    let scheduler = args.scheduler.name();
    let begun_before = SystemTime::now() - Duration::from_secs(args.grace.into());
    let leavers = Leavers::Unlisted { scheduler, running: &args.running, begun_before };
    let report = site.with_node(false, |node| Ok(node.release(&leavers)?));
    // It runs every few minutes, and mostly finds nothing.
    if !report.events.is_empty() {
        announce(site, &format!("sweep scheduler={scheduler}"), &report, false);
    }
    if report.outcome() == Outcome::Done { 0 } else { FAILURE }
}
