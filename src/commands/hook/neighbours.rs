//! The other jobs that a hook finds on its job's GPUs, and which of them are over.

use crate::gpu::GpuUuid;
use crate::job::{Job, JobOnNode};
use crate::node::spool::{Holder, Record};
use crate::node::{Node, NodeError};
use crate::scheduler::Adapter;

/// For a prolog: the holders of `gpus` whose jobs have ended without an epilog. It is an error if
/// `job` itself has ended, and its prolog is so late that another job has the GPUs.
pub fn ended_before(
    job: &Job,
    gpus: &[GpuUuid],
    is_shared: bool,
    node: &Node,
    scheduler: &dyn Adapter,
) -> Result<Vec<Holder>, NodeError> {
    let mut others = node.other_holders(job, |record| gpus.contains(&record.uuid));
    // On a GPU that is not shared, the start times alone show that an older job is over.
    others.retain(|other| is_shared || !other.run.started_before(&job.run));
    let newer = others.iter().find(|other| !is_shared || job.run.started_before(&other.run));
    let own = newer.and(job.on_node());
    let ended = ask(own.clone(), &others, node, scheduler);
    match newer {
        Some(newer) if own.is_some_and(|own| ended.contains(&own)) => {
            Err(NodeError::Taken { by: newer.job.clone() })
        }
        _ => Ok(among(others, &ended)),
    }
}

/// For an epilog: the holders that share the job's GPUs, and whose jobs have ended without one.
pub fn ended_beside(job: &Job, node: &Node, scheduler: &dyn Adapter) -> Vec<Holder> {
    let is_own = |record: &Record| record.holders.iter().any(|holder| holder.is(job));
    let others = node.other_holders(job, is_own);
    let ended = ask(None, &others, node, scheduler);
    among(others, &ended)
}

fn ask(
    first: Option<JobOnNode>,
    holders: &[Holder],
    node: &Node,
    scheduler: &dyn Adapter,
) -> Vec<JobOnNode> {
    let jobs = Vec::from_iter(first.into_iter().chain(Holder::jobs_of(holders)));
    if jobs.is_empty() { jobs } else { scheduler.ended_jobs(jobs, node.config, node.deadline) }
}

fn among(mut holders: Vec<Holder>, jobs: &[JobOnNode]) -> Vec<Holder> {
    holders.retain(|holder| holder.is_among(jobs));
    holders
}
