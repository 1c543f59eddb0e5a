//! `gpumode epilog`

use std::time::Duration;

use super::{Hook, drain, neighbours, owner, strictness};
use crate::job::Job;
use crate::node::context::RunContext;
use crate::node::event::Event;
use crate::node::history::Action;
use crate::node::report::Report;
use crate::node::{EndedJobs, NodeError, WorkerContext, audit, job_maps};
use crate::os::worker::WorkerError;
use crate::scheduler::{Adapter, Allocation, Gpus, Stage};

const TIME_FOR_OWNERS_FILES: Duration = Duration::from_secs(1);
const WITHOUT_ROOT: &str = "the scheduler started this epilog as the job's owner and not as root, \
    so the job's GPUs stay on record until their next job or gpumode recover";

/// Returns the exit status.
pub fn run(mut hook: Hook) -> u8 {
    let for_owner = hook.adapter.has_output_files().then_some(TIME_FOR_OWNERS_FILES);
    hook.keep_for_publishing(drain::time_needed(&hook).max(for_owner.unwrap_or_default()));
    let job = match hook.find_job() {
        Ok(job) => job,
        Err(cause) => return hook.end_without_job(Action::Epilog, &cause),
    };
    let mut report = work_on_node(hook.adapter, &job, hook.context, hook.dry_run);
    let status = hook.decide(&mut report);
    publish(&hook, &job, &mut report);
    status
}

pub fn work_on_node(
    adapter: &dyn Adapter,
    job: &Job,
    context: &RunContext,
    dry_run: bool,
) -> Report {
    let mut report = Report::new(Vec::new(), strictness(&context.config, adapter));
    // The spool, not the scheduler, says which GPUs a job holds. A job that holds none must not
    // fail because of another job's record, or because of the configuration.
    let ended_jobs = EndedJobs::Job(job);
    let has_record = || context.spool.readable_records().any(|record| ended_jobs.hold(&record));
    if !adapter.may_have_gpus() && !has_record() && context.spool.mig_job(job).is_none() {
        return report;
    }
    // Nothing is wrong with the node, and the next prolog takes over as after a missed epilog.
    if adapter.runs_as_owner() && context.spool.is_another_users() {
        report.add(Event::for_admin(WITHOUT_ROOT));
        return report;
    }
    let (events, finished) = context.try_on_node(dry_run, |node| end_job(node, adapter, job));
    report.extend(events);
    if let Err(error) = finished {
        report.add(context.fault_of(&error));
        // A driver that crashes on one GPU takes the worker with it, before the others are marked.
        if matches!(error, WorkerError::Died { .. }) && !dry_run && has_record() {
            report.extend(context.work_on_node(false, |node| {
                node.mark_as_ended(job).unwrap_or_else(|error| node.send(error));
            }));
        }
    }
    if adapter.needs_notes() && !dry_run {
        // A note that stays behind harms no job: the next prolog with this id replaces it.
        report.extend(context.spool.remove_own_note(job).err().map(Event::for_admin));
    }
    report
}

/// This runs in the worker. The GPUs are restored first, whatever else is wrong.
fn end_job(node: &WorkerContext, adapter: &dyn Adapter, job: &Job) {
    node.catch_up_with_kernel_log();
    let mig_holder = node.spool.mig_job(job).map(|own| own.holder);
    // The prolog of a job without GPUs does not look at the spool.
    if !adapter.may_have_gpus() {
        node.abandon_earlier_runs(job);
    }
    let mig_parents = node.release_own_instances(job);
    let released = put_back(node, adapter, job);

    let mistake = match node.config.fatal_mistake() {
        Some(mistake) => Some(Event::fault(mistake)),
        None => node.config.mistake.as_ref().map(Event::for_admin),
    };
    let problems = Vec::from_iter(released.err().map(Event::fault).into_iter().chain(mistake));
    if !problems.is_empty() && may_have_served_gpus(node, adapter) {
        problems.into_iter().for_each(|problem| node.send(problem));
    }
    node.report_mig_parents(&mig_parents);
    node.deal_with_mig_leftovers(job, mig_holder.as_slice(), &mig_parents);
}

fn put_back(node: &WorkerContext, adapter: &dyn Adapter, job: &Job) -> Result<(), NodeError> {
    let boot_id = &node.inventory.boot_id()?;
    let still_held = node.release(&EndedJobs::Job(job))?;
    // A job that shares the GPUs, and has missed its epilog, would keep them in its state.
    let uuids = Vec::from_iter(still_held.iter().map(|record| record.uuid.clone()));
    let ended = neighbours::ended_beside(job, still_held, node, adapter);
    if !ended.is_empty() {
        node.release_gpus(uuids, &EndedJobs::Stale(&ended), boot_id);
    }
    node.look_again_at_leftovers(job, boot_id).unwrap_or_else(|error| node.send(error));
    Ok(())
}

fn may_have_served_gpus(node: &WorkerContext, adapter: &dyn Adapter) -> bool {
    let allocation = adapter.allocation(node.config, node.inventory);
    !matches!(allocation, Ok(Allocation { gpus: Gpus::None, .. }))
        && !matches!(node.inventory.has_gpus(), Ok(false))
}

fn publish(hook: &Hook, job: &Job, report: &mut Report) {
    if !hook.dry_run && (report.concerns_gpus() || hook.adapter.may_have_gpus()) {
        job_maps::update_after(report, hook.context);
        audit::remember(hook.context, report.examinations(), |_| ());
    }
    hook.announce(Action::Epilog, Some(job), report);
    // A job without NVIDIA GPUs must not pay for writes to the spool.
    if !hook.dry_run && report.concerns_gpus() {
        hook.note_on_spool(Stage::Epilog);
        drain::after_fault(hook, report, None);
    }
    // The owner can make this fail at will, so it comes last.
    owner::tell(hook, job, report);
}
