//! Finds the other jobs on a job's GPUs, and asks the scheduler which of them have ended.

use crate::job::{Job, JobOnNode};
use crate::node::spool::{Holder, Record};
use crate::node::{NodeError, WorkerContext};
use crate::scheduler::Adapter;

/// Tells a prolog which `others` on its job's GPUs have ended without an epilog. Fails if `job`
/// itself has ended, and its prolog is so late that another job has the GPUs.
pub fn ended_before(
    job: &Job,
    others: Vec<Holder>,
    is_shared: bool,
    node: &WorkerContext,
    adapter: &dyn Adapter,
) -> Result<Vec<Holder>, NodeError> {
    // An older job loses a GPU that is not shared in any case. The scheduler is asked about that job
    // all the same, since only its word lets the job's processes be ended.
    let newer = others.iter().find(|other| !is_shared || job.run.started_before(&other.run));
    let own = newer.and(job.on_node());
    let ended = ask_scheduler(own.clone(), &others, node, adapter);
    match newer {
        Some(newer) if own.is_some_and(|own| ended.contains(&own)) => {
            Err(NodeError::Taken { by: newer.job.clone() })
        }
        _ => Ok(holders_among(others, &ended)),
    }
}

/// Tells an epilog which other jobs in the `records` of its GPUs have ended without an epilog.
pub fn ended_beside(
    job: &Job,
    records: Vec<Record>,
    node: &WorkerContext,
    adapter: &dyn Adapter,
) -> Vec<Holder> {
    let others = Record::other_holders(records, job);
    let ended = ask_scheduler(None, &others, node, adapter);
    holders_among(others, &ended)
}

fn ask_scheduler(
    first: Option<JobOnNode>,
    holders: &[Holder],
    node: &WorkerContext,
    adapter: &dyn Adapter,
) -> Vec<JobOnNode> {
    let jobs = Vec::from_iter(first.into_iter().chain(Holder::jobs_of(holders)));
    if jobs.is_empty() { jobs } else { adapter.ended_jobs(jobs, node.config, node.deadline) }
}

fn holders_among(mut holders: Vec<Holder>, jobs: &[JobOnNode]) -> Vec<Holder> {
    holders.retain(|holder| holder.is_among(jobs));
    holders
}
