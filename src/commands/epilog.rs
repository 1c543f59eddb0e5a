//! `gpumode epilog`

use crate::job::Job;
use crate::node::Leavers;
use crate::report::{Event, Report};
use crate::scheduler::Scheduler;
use crate::site::Site;

pub fn run(scheduler: &dyn Scheduler, job: &Job, site: &Site, dry_run: bool) -> Report {
    let leavers = Leavers::Job(job);
    // The spool has the last word on what a job holds. But a job without GPUs must not fail
    // over someone else's record, or over the configuration.
    let holds_any = || site.spool.readable_records().any(|record| leavers.hold(&record));
    if !scheduler.may_have_gpus() && !holds_any() {
        return Report::default();
    }
    site.with_node(dry_run, |node| {
        let released = node.release(&leavers);
        // A broken configuration is a fault, but only after the restore, and only on NVIDIA GPUs.
        if let Some(error) = &site.config_error
            && !scheduler
                .assignment(&site.config, node.machine)
                .is_ok_and(|given| given.gpus.is_empty())
        {
            node.events.send(Event::fault(error));
        }
        Ok(released?)
    })
}
