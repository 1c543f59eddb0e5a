//! Holds a refused job to its power ceiling, where the job keeps its GPUs all the same.
//!
//! Only the task prolog stops a refused Slurm job. A process can start without a task prolog, as
//! through ssh into an allocation.

use super::{Prolog, rules};
use crate::job::Job;
use crate::node::WorkerContext;
use crate::node::context::RunContext;
use crate::node::report::{Event, Report};
use crate::scheduler::Adapter;

/// This work has a worker of its own, since a request can be refused as late as during a rollback.
/// A failure is only a remark, because the user's MPS daemon may have used up the run's time.
pub fn hold_to_ceiling(
    report: &mut Report,
    adapter: &dyn Adapter,
    job: &Job,
    context: &RunContext,
    dry_run: bool,
) {
    let is_still_there = report.refusal().is_some() && adapter.keeps_gpus_when_refused();
    if !is_still_there || report.doubt().is_some() || context.policy_doubt().is_some() {
        return;
    }
    // A repeated prolog must not take away what the job was granted.
    let own = context.spool.held_by(|holder| holder.is_repeated_by_job(job));
    if !own.is_empty() {
        return;
    }
    let mut held = context.with_node(dry_run, |node| {
        hold(node, adapter, job);
        Ok(())
    });
    for event in &mut held.events {
        if let Event::Fault(why) | Event::Refusal(why) | Event::Shortage(why) = event {
            *event = Event::ForAdmin(format!("the refused job may be above its max_power: {why}"));
        }
    }
    // The refused request has been rolled back, so the ceiling is the only change that is left.
    let changed = Vec::from_iter(held.changes().into_iter().map(|change| change.card.uuid.clone()));
    let is_outdated =
        |event: &Event| matches!(event, Event::Settled(it) if changed.contains(&it.card.uuid));
    report.events.retain(|event| !is_outdated(event));
    report.events.extend(held.events);
}

fn hold(node: &WorkerContext, adapter: &dyn Adapter, job: &Job) {
    let grant = rules(job, node).only_ceilings();
    if !grant.settings.is_empty()
        && let Ok(allocation) = adapter.allocation(node.config, node.inventory)
    {
        let held = Prolog { node, adapter, job }.hold(&allocation, &allocation.gpus, &grant, false);
        held.unwrap_or_else(|failure| failure.report(node));
    }
}
