//! `gpumode epilog`

use super::release;
use crate::job::Job;
use crate::meter::Usage;
use crate::node::Leavers;
use crate::report::{Event, Report};
use crate::scheduler::{Claim, Gpus, Scheduler};
use crate::site::Site;
use crate::text;

pub fn run(scheduler: &dyn Scheduler, job: &Job, site: &Site, dry_run: bool) -> Report {
    let leavers = Leavers::Job(job);
    // The spool has the last word on what a job holds. But a job without GPUs must not fail
    // over someone else's record, or over the configuration.
    let holds_any = || site.spool.readable_records().any(|record| leavers.hold(&record));
    if !scheduler.may_have_gpus() && !holds_any() {
        return Report::default();
    }
    site.with_node(dry_run, |node| {
        // Restoring comes first, whatever else is wrong.
        let released = release(site, node, &leavers).err().map(Event::fault);
        let faults: Vec<Event> =
            site.config_error.iter().map(Event::fault).chain(released).collect();
        let has_no_nvidia_gpus = || {
            matches!(
                scheduler.claim(&site.config, node.machine),
                Ok(Claim { gpus: Gpus::None, .. })
            )
        };
        if !faults.is_empty() && !has_no_nvidia_gpus() {
            faults.into_iter().for_each(|fault| node.send(fault));
        }
        Ok(())
    })
}

/// What the job's GPUs used, in one line. `None` if it had none.
pub fn energy_summary(report: &Report) -> Option<String> {
    let usage = report
        .departures()
        .filter_map(|departure| departure.usage.clone())
        .reduce(Usage::beside)?;
    let gpus = text::counted(report.departures().count(), "GPU");
    Some(format!("{gpus} for {:.0} s: {usage}", usage.seconds?))
}
