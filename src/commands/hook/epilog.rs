//! `gpumode epilog`

use super::neighbours;
use crate::job::Job;
use crate::node::context::RunContext;
use crate::node::report::{Event, Report};
use crate::node::usage::{GpuUsage, JobUsage};
use crate::node::{EndedJobs, WorkerContext};
use crate::os::host;
use crate::os::worker::WorkerError;
use crate::scheduler::{Adapter, Allocation, Gpus};

const WITHOUT_ROOT: &str = "the scheduler started this epilog as the job's owner and not as root, \
    so the job's GPUs stay on record until their next job or gpumode recover";

pub fn run(adapter: &dyn Adapter, job: &Job, context: &RunContext, dry_run: bool) -> Report {
    // The spool, not the scheduler, says which GPUs a job holds. A job that holds none must not
    // fail because of another job's record, or because of the configuration.
    let ended_jobs = EndedJobs::Job { job, ended: &[] };
    let own_record = || context.spool.readable_records().find(|record| ended_jobs.hold(record));
    if !adapter.may_have_gpus() && own_record().is_none() && context.spool.mig_job(job).is_none() {
        return Report::default();
    }
    // Nothing is wrong with the node, and the next prolog takes over as after a missed epilog.
    if adapter.runs_as_owner() && context.spool.is_another_users() {
        return Report { events: vec![Event::ForAdmin(WITHOUT_ROOT.to_owned())] };
    }
    let (mut report, finished) =
        context.try_with_node(dry_run, |node| end_job(node, adapter, job, context));
    let has_crashed = matches!(finished, Err(WorkerError::Died { .. }));
    report.events.extend(finished.err().map(Event::fault));
    // The driver may have crashed before every record says that the job is over.
    if has_crashed && !context.spool.held_by(|holder| holder.is(job)).is_empty() {
        let (again, _) = context.try_with_node(dry_run, |node| {
            node.inventory.rule_out_driver("it has just crashed");
            end_job(node, adapter, job, context);
        });
        report.events.extend(again.events);
    }
    report
}

fn end_job(node: &WorkerContext, adapter: &dyn Adapter, job: &Job, context: &RunContext) {
    let parents = node.release_own_instances(job);
    put_back(node, adapter, job);
    node.report_mig_parents(&parents);
    node.deal_with_mig_leftovers(job, &parents);
    if adapter.needs_notes() && !node.dry_run {
        // A note that stays behind harms no job: the next prolog with this id replaces it.
        let removed = context.spool.remove_own_note(job);
        removed.unwrap_or_else(|error| node.send(Event::ForAdmin(error.to_string())));
    }
}

/// Does the epilog's work on the node. The GPUs are restored first, whatever else is wrong.
pub fn put_back(node: &WorkerContext, adapter: &dyn Adapter, job: &Job) {
    let ended = neighbours::ended_beside(job, node, adapter);
    let mut events = Vec::from_iter(
        node.release(&EndedJobs::Job { job, ended: &ended }).err().map(Event::fault),
    );
    events.extend(match node.config.fatal_mistake() {
        Some(mistake) => Some(Event::fault(mistake)),
        None => node.config.mistake.as_ref().map(|mistake| Event::ForAdmin(mistake.to_string())),
    });
    let has_no_nvidia_gpus = || {
        matches!(
            adapter.allocation(node.config, node.inventory),
            Ok(Allocation { gpus: Gpus::None, .. })
        ) || matches!(node.inventory.is_nvidia(), Ok(false))
    };
    if !events.is_empty() && !has_no_nvidia_gpus() {
        events.into_iter().for_each(|event| node.send(event));
    }
}

/// The report for the job's owner. Returns `None` if the job has used no GPU on this node.
pub fn usage_report(report: &Report, job: &Job) -> Option<String> {
    let own =
        report.departures().filter(|left| left.scheduler == job.scheduler && left.job == job.id);
    let gpus = Vec::from_iter(own.filter_map(|left| {
        let usage = left.usage.clone()?;
        Some(GpuUsage { card: left.card.clone(), usage })
    }));
    let (scheduler, id) = (job.scheduler.to_owned(), job.id.to_string());
    let node = Some(job.node_name.clone().unwrap_or_else(host::own_name));
    (!gpus.is_empty())
        .then(|| JobUsage { scheduler, job: id, node, running: false, gpus }.to_string())
}
