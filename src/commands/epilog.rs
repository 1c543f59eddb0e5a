//! `gpumode epilog`

use super::release;
use crate::job::Job;
use crate::node::Leavers;
use crate::report::Report;
use crate::scheduler::Scheduler;
use crate::site::Site;
use crate::spool::Spool;

pub fn run(scheduler: &dyn Scheduler, job: &Job, site: &Site, dry_run: bool) -> Report {
    let leavers = Leavers::Job(job);
    // The spool has the last word on what a job holds. But a job without GPUs must not fail
    // over someone else's record, or over the configuration.
    if scheduler.may_have_gpus() || holds_any(&site.spool, &leavers) {
        release(site, &leavers, dry_run)
    } else {
        Report::default()
    }
}

fn holds_any(spool: &Spool, leavers: &Leavers) -> bool {
    spool.readable_records().any(|record| leavers.hold(&record))
}
