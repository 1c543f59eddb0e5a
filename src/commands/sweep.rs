//! `gpumode sweep`

use std::time::{Duration, SystemTime};

use super::{announce, exit_status, release};
use crate::node::EndedJobs;
use crate::node::context::RunContext;
use crate::node::history::{Action, Invocation};
use crate::node::job_maps;
use crate::scheduler::Scheduler;

#[derive(clap::Args)]
pub struct Args {
    /// Whose jobs to sweep
    #[arg(long, value_name = "NAME", ignore_case = true)]
    scheduler: &'static Scheduler,
    /// Spare jobs younger than this, which the list may have missed
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    grace: u32,
    /// The ids of the jobs that are running on this node
    #[arg(value_name = "ID")]
    running: Vec<String>,
}

pub fn run(args: &Args, context: &RunContext) -> u8 {
    let scheduler = args.scheduler.name;
    let begun_before = SystemTime::now() - Duration::from_secs(args.grace.into());
    let ended_jobs = EndedJobs::Unlisted { scheduler, running: &args.running, begun_before };
    let mut report = context.with_node(false, |node| Ok(release(context, node, &ended_jobs)?));
    job_maps::update_all(&mut report, context);
    // A sweep runs every few minutes, and mostly finds nothing.
    if !report.events().is_empty() {
        let run = Invocation { action: Action::Sweep, ..Invocation::default() };
        announce(context, &run, &format!("scheduler={scheduler}"), &report, false);
    }
    exit_status(&report)
}
